// The work, kept in the browser under the table's name. localStorage would hold only a few MB.

import { settings } from "./dom.js";

const STORE = "work";
const tabs = new BroadcastChannel(`he2eel ${settings.table}`);

const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let opened;
function database() {
  if (!opened) {
    const request = indexedDB.open("he2eel");
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    opened = result(request);
  }
  return opened;
}

export const load = async () => result((await database()).transaction(STORE).objectStore(STORE).get(settings.table));

export async function save(work) {
  const transaction = (await database()).transaction(STORE, "readwrite");
  transaction.objectStore(STORE).put(work, settings.table);
  transaction.commit();
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  tabs.postMessage("saved");
}

// Or the tab that saved last would undo the other's work.
export const onSavedElsewhere = (listener) => tabs.addEventListener("message", listener);

// Single keys, outside the boxes that take text. A control of the open card names its own.

import { find } from "./dom.js";

export function listenForKeys(view) {
  addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    if (key === "Enter" && (ctrlKey || metaKey) && target.closest("#source")) return find("#source").requestSubmit();
    if (key === "Escape") return find("#queue .open")?.focus();
    const takesText = target.matches("textarea, select, input:not([type=checkbox])");
    if (takesText || ctrlKey || metaKey || altKey || find("#results").hidden) return;
    const control = [...document.querySelectorAll("#queue [aria-keyshortcuts]")].find(
      (node) => node.ariaKeyShortcuts === key.toLowerCase(),
    );
    const actions = {
      j: () => view.step(1),
      k: () => view.step(-1),
      m: () => find("#words").select(),
      u: () => view.actions.undoLast(),
    };
    const action = !control && actions[key.toLowerCase()];
    if (!(control || action)) return;
    event.preventDefault();
    if (action) action();
    else if (control.matches("input")) control.focus();
    else control.click();
  });
}

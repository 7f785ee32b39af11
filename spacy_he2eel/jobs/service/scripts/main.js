// The page: what each control does to the work, and when that is saved and drawn.

import { counted, element, find, settings } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { NIL, addMissed, entityOf, hasWork, judge, recordOf, reviewOf, within } from "./review.js";
import * as service from "./service.js";
import { readFile, textsOf } from "./source.js";
import * as storage from "./storage.js";
import { selected, typed } from "./texts.js";
import { View } from "./view.js";

const [box, form, words] = [find("#text"), find("#form"), find("#words")];
// `linked` is the source whose `texts` are shown. `reviews` also keeps earlier texts that have work.
const blank = () => ({ source: { box: "", form: "text" }, linked: null, texts: [], reviews: new Map() });
let [work, underWay, selection, lastJudged] = [blank(), null, null, null];

const view = new View({
  open: (review, link) => view.goTo({ review, link }),
  judge(review, link, verdict) {
    judge(review, link, verdict);
    view.goTo({ review, link });
    if (verdict) view.step(1);
    lastJudged = verdict && { review, link };
    changed();
  },
  undoLast() {
    if (view.reviews.includes(lastJudged?.review)) this.judge(lastJudged.review, lastJudged.link, null);
  },
  check(review) {
    review.isChecked = !review.isChecked;
    changed();
  },
});

function say(message, failed = false) {
  Object.assign(find("#status"), { textContent: message, className: failed ? "failed" : "" });
}

const finished = () => [...work.reviews.values()].filter(hasWork);

// Results are shown only while the box holds the text that they belong to.
function summarise() {
  const isCurrent = work.linked?.box === work.source.box && work.linked?.form === work.source.form;
  const linked = view.items.filter(({ link }) => entityOf(link) && entityOf(link).id !== NIL.id);
  say(isCurrent ? `${counted(linked.length, "link")} in ${counted(work.texts.length, "text")}.` : "");
  const checked = finished().filter((review) => review.isChecked);
  const verdicts = finished().flatMap((review) => (review.isChecked ? [] : review.links.filter((link) => link.verdict)));
  find("#counts").textContent = `${counted(checked.length, "checked text")} and ${counted(verdicts.length, "verdict")}.`;
  find("#download").disabled = !finished().length;
  find("#results").hidden = !isCurrent;
  find("#finish").hidden = !isCurrent && !finished().length;
}

// The download has these too, so each can be seen and dropped.
function drawEarlier() {
  const shown = new Set(work.texts);
  const rows = finished()
    .filter(({ text }) => !shown.has(text))
    .map(({ text }) => {
      const onclick = () => (work.reviews.delete(text), drawEarlier(), changed());
      return element("li", { className: "controls" }, [element("button", { onclick }, ["Drop"]), element("bdi", {}, [text.slice(0, 120)])]);
    });
  find("#earlier").hidden = !rows.length;
  find("#earlier summary").textContent = `With your work on ${counted(rows.length, "earlier text")}`;
  find("#earlier ul").replaceChildren(...rows);
}

function changed() {
  summarise();
  storage.save(work).catch(() => say("This browser cannot keep your work. Download it before you leave.", true));
}

function draw() {
  [box.value, form.value] = [work.source.box, work.source.form];
  view.show(work.texts.map((text) => work.reviews.get(text)));
  drawEarlier();
  summarise();
}

function sourceChanged() {
  underWay?.abort();
  work.source = { box: box.value, form: form.value };
  changed();
}

async function linkTexts() {
  work.linked = null;
  sourceChanged();
  const { signal } = (underWay = new AbortController());
  try {
    const texts = textsOf(work.source);
    const results = await service.link(texts, signal, (done) => say(`Linking… ${done} of ${texts.length}`));
    const reviews = new Map(finished().map((review) => [review.text, review]));
    const [last] = work.texts.length === 1 && work.source.form === "text" ? view.reviews : [];
    if (last && texts[0]?.includes(last.text) && !reviews.has(texts[0]) && reviews.delete(last.text)) {
      reviews.set(texts[0], within(texts[0], last));
    }
    for (const result of results) reviews.set(result.text, reviewOf(result, reviews.get(result.text)));
    Object.assign(work, { linked: work.source, texts, reviews });
    draw();
    changed();
    view.step(0);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

async function openFile({ target }) {
  try {
    const file = await readFile(target.files[0]);
    box.value = file.box;
    form.value = file.isJsonl ? "jsonl" : form.value.replace("jsonl", "text");
    await linkTexts();
  } catch (error) {
    say(error.message, true);
  }
  target.value = ""; // So that the same file can be opened again.
}

async function askWhyNot() {
  const isSelected = selection?.typed === words.value && view.reviews.includes(selection.review);
  const place = isSelected ? selection : words.value.trim() && typed(view.reviews, words.value);
  find("#not-found").hidden = true;
  try {
    if (!place) throw new Error(`No text has “${words.value}”.`);
    const { review, start, end } = place;
    const answer = await service.why(review.text, start, end);
    if (view.reviews.includes(review)) view.goTo({ review, link: addMissed(review, answer) });
    [words.value, selection] = ["", null];
    changed();
  } catch (error) {
    Object.assign(find("#not-found"), { textContent: error.message, hidden: false });
  }
}

function download() {
  const lines = finished().map((review) => `${JSON.stringify(recordOf(review))}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  element("a", { href, download: settings.file }).click();
}

function startOver() {
  if (finished().length && !confirm("Forget all your verdicts and checked texts?")) return;
  work = blank();
  draw();
  changed();
}

async function restore() {
  work = (await storage.load().catch(() => null)) ?? { ...work, source: { box: box.value, form: form.value } };
  draw();
}

const instead = (action) => (event) => (event.preventDefault(), action());

await restore();
storage.onSavedElsewhere(restore);
listenForKeys(view);
box.oninput = form.onchange = sourceChanged;
find("#source").onsubmit = instead(linkTexts);
find("#missed").onsubmit = instead(askWhyNot);
find("#open").onclick = () => find("#file").click();
find("#file").onchange = openFile;
find("#download").onclick = download;
find("#forget").onclick = startOver;
find("#example")?.addEventListener("click", () => {
  if (box.value.trim() && box.value !== settings.example && !confirm("Replace the text in the box?")) return;
  [box.value, form.value] = [settings.example, "lines"];
  linkTexts();
});
document.onselectionchange = () => {
  const now = selected();
  if (!now) return; // A tap on the button may end the selection first.
  words.value = now.words.replace(/\s+/g, " ");
  selection = { ...now, typed: words.value };
};
find("#source fieldset").disabled = false;

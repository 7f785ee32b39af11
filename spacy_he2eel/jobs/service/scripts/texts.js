// The texts with their marks, and the words that are selected or typed.

import { element, settings } from "./dom.js";
import { NIL, WRONG, entityOf } from "./review.js";

const length = (string) => Array.from(string).length; // A string's own length counts UTF-16.

export function kindOf(link) {
  if (link.verdict) return link.verdict === WRONG ? "wrong" : "right";
  if (!link.made || link.made.id === NIL.id) return "nil";
  return link.score < Number(settings.sure) ? "unsure" : "sure";
}

export function article(review, number, open, actions) {
  const characters = Array.from(review.text);
  const parts = [];
  let read = 0;
  for (const link of visible(review, open)) {
    const words = characters.slice(link.start, link.end).join("");
    parts.push(characters.slice(read, link.start).join(""), mark(link, words, open, () => actions.open(review, link)));
    read = link.end;
  }
  const box = element("input", { type: "checkbox", checked: review.isChecked, onchange: () => actions.check(review) });
  return element("article", {}, [
    element("p", { className: "text", dir: "auto", review }, [...parts, characters.slice(read).join("")]),
    element("label", { className: "quiet" }, [box, ` Text ${number} is complete and right`]),
  ]);
}

// In order. Of links that overlap, the open one is marked, or else the one that stands.
function visible(review, open) {
  const rank = (link) => (link === open ? 0 : entityOf(link) ? 1 : 2);
  const taken = new Set();
  return review.links
    .filter((link) => link === open || link.made || link.verdict)
    .sort((a, b) => rank(a) - rank(b))
    .filter(({ start, end }) => {
      const places = Array.from({ length: end - start }, (_, n) => start + n);
      return !places.some((place) => taken.has(place)) && places.map((place) => taken.add(place));
    })
    .sort((a, b) => a.start - b.start);
}

function mark(link, words, open, choose) {
  const className = `${kindOf(link)}${link === open ? " open" : ""}`;
  const node = element("mark", { className, tabIndex: 0, role: "button" }, [words]);
  node.onclick = () => getSelection().isCollapsed && choose();
  node.onkeydown = (event) => {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    choose();
  };
  // The style sheet shows the name, so that it is no part of a selection.
  const entity = entityOf(link);
  if (entity && entity.id !== NIL.id && entity.name !== words) node.dataset.name = entity.name ?? entity.id;
  return node;
}

// The selected words, if they are within one text.
export function selected() {
  const range = getSelection().isCollapsed ? null : getSelection().getRangeAt(0);
  const common = range?.commonAncestorContainer;
  const paragraph = (common instanceof Element ? common : common?.parentElement)?.closest(".text");
  if (!paragraph) return null;
  const before = new Range();
  before.setStart(paragraph, 0);
  before.setEnd(range.startContainer, range.startOffset);
  const [start, words] = [length(before.toString()), range.toString()];
  return { review: paragraph.review, start, end: start + length(words), words };
}

// The first place of these words that has no verdict yet, as whole words if there is one.
export function typed(reviews, words) {
  const pattern = words.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
  let judged = null;
  for (const source of [`(?<![\\p{L}\\p{N}])${pattern}(?![\\p{L}\\p{N}])`, pattern]) {
    for (const review of reviews) {
      for (const found of review.text.matchAll(new RegExp(source, "giu"))) {
        const start = length(review.text.slice(0, found.index));
        const place = { review, start, end: start + length(found[0]) };
        if (!review.links.some((link) => link.verdict && link.start === start && link.end === place.end)) return place;
        judged ??= place;
      }
    }
    if (judged) return judged;
  }
  return null;
}

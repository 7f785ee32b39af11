// A link in the queue: one line or, while it is open, its reasons and the choices.

import { element, settings } from "./dom.js";
import { NIL, WRONG, entityOf } from "./review.js";
import { search } from "./service.js";
import { kindOf } from "./texts.js";

const [CONTEXT_CHARS, DESCRIPTION_CHARS, MOST_FOUND] = [70, 160, 8];

const bdi = (text) => element("bdi", {}, [text]);
const quiet = (...children) => element("span", { className: "quiet" }, children);
const score = (value) => value !== undefined && element("span", { className: "score" }, [value.toFixed(2)]);
const shortened = (text = "") => (text.length > DESCRIPTION_CHARS ? `${text.slice(0, DESCRIPTION_CHARS)}…` : text);

const withCode = (message) =>
  message.split(/`([a-z_]+)`/).map((part, n) => (n % 2 ? element("code", {}, [part]) : part));

const split = new WeakMap();
function slice(review, start, end) {
  if (!split.has(review)) split.set(review, Array.from(review.text));
  return split.get(review).slice(Math.max(start, 0), end).join("");
}

export function card(review, link, isOpen, actions) {
  const entity = entityOf(link);
  const mark = () => element("mark", { className: kindOf(link) }, [bdi(slice(review, link.start, link.end))]);
  const isLinked = entity && entity.id !== NIL.id;
  const outcome = isLinked ? [element("b", {}, [bdi(entity.name ?? "")]), " ", idOf(entity, isOpen)] : ["no link"];
  const said = link.verdict && quiet(link.verdict === WRONG ? " ✗ wrong" : " ✓ yours");
  const own = link.made && link.made.id !== NIL.id && score(link.score);
  const head = element("div", { className: "row" }, [own, element("span", {}, [mark(), " ", ...outcome, said])]);
  if (!isOpen) return element("li", { onclick: () => actions.open(review, link) }, [head]);

  const before = slice(review, link.start - CONTEXT_CHARS, link.start);
  const after = slice(review, link.end, link.end + CONTEXT_CHARS);
  const choose = (verdict) => actions.judge(review, link, verdict);
  return element("li", { className: "open", tabIndex: 0 }, [
    head,
    element("p", { dir: "auto" }, [link.start > CONTEXT_CHARS && "…", before, mark(), after, after.length >= CONTEXT_CHARS && "…"]),
    element("p", { className: "quiet message" }, withCode(link.message)),
    element("div", { className: "controls" }, [
      link.made && button("a", ["Right"], link.verdict?.id === link.made.id, () => choose(link.made)),
      link.made && button("x", ["Wrong"], link.verdict === WRONG, () => choose(WRONG)),
      link.made?.id !== NIL.id && button("n", [NIL.name], link.verdict?.id === NIL.id, () => choose(NIL)),
      link.verdict && button("u", ["Undo"], null, () => choose(null)),
    ]),
    element("ol", { className: "candidates" }, link.candidates.map((entity, n) => option(entity, n < 9 && `${n + 1}`, link, choose))),
    ...searchBox(link, choose),
  ]);
}

function idOf({ id }, isOpen) {
  if (!isOpen || !("hasPages" in settings)) return quiet(id);
  return element("a", { className: "quiet", href: `entity?id=${encodeURIComponent(id)}` }, [id]);
}

function button(key, children, isPressed, onclick) {
  const node = element("button", { onclick, ariaPressed: isPressed, ariaKeyShortcuts: key || null, className: "row" });
  node.append(key ? element("kbd", { ariaHidden: true }, [key]) : "", ...children.filter(Boolean));
  return node;
}

function option({ id, name, description, score: value }, key, link, choose) {
  const about = element("span", {}, [bdi(name), " ", quiet(id, " ", bdi(shortened(description)))]);
  return element("li", {}, [button(key, [score(value), about], link.verdict?.id === id, () => choose({ id, name }))]);
}

function searchBox(link, choose) {
  const found = element("ol", { className: "candidates found", ariaLive: "polite" });
  const label = "Search the table, by name or id";
  const box = element("input", { type: "search", placeholder: `${label} ( / )`, ariaLabel: label, ariaKeyShortcuts: "/" });
  let [underWay, shown] = [null, null];

  async function show() {
    underWay?.abort();
    const { signal } = (underWay = new AbortController());
    try {
      const entities = box.value.trim() ? (await search(box.value.trim(), signal)).slice(0, MOST_FOUND) : [];
      const options = entities.map((entity) => option(entity, null, link, choose));
      found.replaceChildren(...(options.length || !box.value ? options : [element("li", {}, ["Nothing was found."])]));
    } catch (error) {
      if (!signal.aborted) found.replaceChildren(element("li", { className: "failed" }, [error.message]));
    }
  }

  box.oninput = () => (shown = show());
  // Enter leads to the first result, and does not take it unseen.
  box.onkeydown = ({ key }) => {
    if (key === "Enter") shown?.then(() => found.querySelector("button")?.focus());
  };
  return [box, found];
}

const [form, box, status, linked, why] = ["form", "#text", "#status", "#linked", "#why"].map(
  (selector) => document.querySelector(selector),
);
let underWay = null;

// Strings become text nodes, so nothing from the text or the KB is read as markup.
function element(tag, children, properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

function addressOf(id) {
  const template = form.dataset.urlTemplate;
  const quoted = encodeURIComponent(id).replaceAll("%3A", ":").replaceAll("%2F", "/");
  const url = template === "{id}" ? id : template.replaceAll("{id}", quoted);
  if (/^https?:\/\//i.test(url)) return url;
  return "hasPages" in form.dataset ? `entity?id=${quoted}` : null;
}

function entity(id, name) {
  if (id === "NIL") return "NIL";
  const href = addressOf(id);
  const label = [element("bdi", [name ?? id])];
  return element(href ? "a" : "span", label, { title: id, href, target: "_blank", rel: "noreferrer" });
}

const shown = (score) => score?.toFixed(2) ?? "";

function marked(text, spans) {
  const characters = Array.from(text); // Offsets count code points, and a string counts UTF-16.
  const slice = (start, end) => characters.slice(start, end).join("");
  const parts = [];
  let read = 0;
  for (const span of [...spans].sort((a, b) => a.start - b.start || b.end - a.end)) {
    if (span.start < read) continue; // The table has the spans that overlap.
    const link = span.kb_id ? [element("small", [entity(span.kb_id, span.name), ` ${shown(span.score)}`])] : [];
    const className = ["NIL", ""].includes(span.kb_id) ? "nil" : "";
    parts.push(slice(read, span.start));
    parts.push(element("mark", [slice(span.start, span.end), ...link], { className, title: span.label }));
    read = span.end;
  }
  return [...parts, slice(read)];
}

function row(decision) {
  const options = [...decision.candidates, { id: "NIL", score: decision.nil_score }].map((option) =>
    element(
      "div",
      [`${shown(option.score)} `, entity(option.id, option.name), option.id === "NIL" ? "" : ` ${option.id}`],
      { className: option.id === decision.kb_id ? "chosen" : "" },
    ),
  );
  const cells = [decision.step, decision.text, decision.kb_id, shown(decision.score), decision.reason];
  return element("tr", [...cells.map((cell) => element("td", [cell])), element("td", options)]);
}

function show(message, { text = "", spans = [], decisions = [], failed = false } = {}) {
  status.textContent = message;
  status.classList.toggle("failed", failed);
  linked.replaceChildren(element("span", marked(text, spans)));
  why.querySelector("tbody").replaceWith(element("tbody", decisions.map(row)));
  why.hidden = !decisions.length;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  underWay?.abort();
  const { signal } = (underWay = new AbortController());
  show("Linking…");
  try {
    const response = await fetch("link", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ text: box.value, explain: true }),
      signal,
    });
    const answer = await response.json();
    if (!response.ok) return show(answer.detail, { failed: true });
    const count = answer.spans.filter((span) => !["NIL", ""].includes(span.kb_id)).length;
    show(`${count || "No"} link${count === 1 ? "" : "s"}.`, answer);
  } catch (error) {
    if (!signal.aborted) show(`The service did not answer: ${error.message}`, { failed: true });
  }
});

box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

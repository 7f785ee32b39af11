// A review is a text, its links, and whether all of it has been checked. Offsets count code points.
// A link's `made` is the model's entity, or null for missed words. Its `verdict` is the entity
// that the user chose, WRONG, or null.

export const NIL = { id: "NIL", name: "Not in the table" };
export const WRONG = "wrong";

const overlap = (one, other) => one.start < other.end && other.start < one.end;
const samePlace = (one, other) => one.start === other.start && one.end === other.end;

// What the words are taken to mean now, or null if they are no mention.
export const entityOf = (link) => (link.verdict === WRONG ? null : (link.verdict ?? link.made));

export const hasWork = (review) => review.isChecked || review.links.some((link) => link.verdict);

// A name with no link is doubtful if a candidate came close.
export const sureness = (link) => (link.made?.id === NIL.id ? 1 - (link.candidates[0]?.score ?? 0) : link.score);

// From a result of /link. What the user did in an `earlier` review of the text stands.
export function reviewOf({ text, spans, decisions }, earlier) {
  if (earlier?.isChecked) return earlier;
  const judged = earlier?.links.filter((link) => link.verdict) ?? [];
  const decided = new Map(decisions.map((decision) => [`${decision.start} ${decision.end}`, decision]));
  const fresh = spans
    .filter((span) => span.kb_id)
    .map((span) => linkOf(span, decided.get(`${span.start} ${span.end}`)))
    .filter((link) => !judged.some((old) => settles(old, link)));
  return { text, links: [...judged, ...fresh], isChecked: false };
}

const settles = (old, link) =>
  old.verdict === WRONG ? samePlace(old, link) && old.made?.id === link.made.id : overlap(old, link);

function linkOf({ start, end, kb_id: id, name, score }, decision) {
  const { message = "An earlier component made this link.", candidates = [], descriptions } = decision ?? {};
  return {
    ...{ start, end, message, score: score ?? 1, made: id === NIL.id ? NIL : { id, name }, verdict: null },
    candidates: candidates.map((candidate) => ({ ...candidate, description: descriptions[candidate.id] })),
  };
}

// From an answer of /why. Returns the link, which may have been there already.
export function addMissed(review, { start, end, message, candidates }) {
  const link = { start, end, message, candidates, score: 0, made: null, verdict: null };
  const known = review.links.find((other) => samePlace(other, link));
  if (!known) review.links.push(link);
  return known ?? link;
}

// A choice rejects the links that it overlaps. It keeps their verdicts in `displaced`, to undo that.
export function judge(review, link, verdict) {
  const displacer = review.links.find((other) => other.displaced?.has(link));
  if (displacer && !verdict) return judge(review, displacer, null);
  displacer?.displaced.delete(link);
  link.displaced?.forEach((earlier, other) => (other.verdict = earlier));
  link.verdict = verdict === WRONG && !link.made ? null : verdict;
  const rivals = review.links.filter((other) => other !== link && overlap(other, link) && entityOf(other) && entityOf(link));
  link.displaced = new Map(rivals.map((other) => [other, other.verdict]));
  for (const other of rivals) other.verdict = other.made ? WRONG : null;
}

// The review of a text that has since been added to, with its verdicts at their new places.
export function within(text, { text: part, links, isChecked }) {
  const shift = Array.from(text.slice(0, text.indexOf(part))).length;
  const moved = ({ start, end, made, verdict, ...rest }) => ({
    ...{ ...rest, made, start: start + shift, end: end + shift, displaced: null },
    verdict: verdict ?? (isChecked ? made : null),
  });
  return { text, links: links.map(moved), isChecked: false };
}

// A line of labelled JSONL.
export function recordOf({ text, links, isChecked }) {
  const spans = links.toSorted((a, b) => a.start - b.start).flatMap(isChecked ? labels : verdicts);
  return { text, spans };
}

const span = ({ start, end }, entity) => ({ start, end, kb_id: entity.id });

const labels = (link) => (entityOf(link) ? [span(link, entityOf(link))] : []);

function verdicts(link) {
  const [{ made, verdict }, chosen] = [link, entityOf(link)];
  const rejected = verdict && made && made.id !== chosen?.id ? [{ ...span(link, made), accept: false }] : [];
  return verdict && chosen ? [...rejected, { ...span(link, chosen), accept: true }] : rejected;
}

"""From what became of a span to its reason, and a message that ends with what would change it."""

from collections.abc import Sequence
from math import floor
from typing import Any, NamedTuple

from spacy.tokens import Span

from spacy_he2eel.candidates.rows import MAX_ROWS_PER_KEY
from spacy_he2eel.episode.entities import NIL, Entity
from spacy_he2eel.episode.state import Link
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.rules import EXACT
from spacy_he2eel.pipeline.annotation import is_likely_mention
from spacy_he2eel.pipeline.why.inquiry import MAX_MENTION_CHARS, Case, Inquiry, Question
from spacy_he2eel.pipeline.why.phrases import grounds, listed, matching, named, quoted, terms_of

_NEAREST, _LIKELY = 3, 0.5


class Reason(NamedTuple):
    """`sentences` end with the remedy. Empty ones are left out."""

    reason: str
    sentences: Sequence[str]


def answers(inquiry: Inquiry, questions: Sequence[Question]) -> list[dict[str, Any]]:
    """What `Linker.why` gives for each question."""
    return list(map(_answer, inquiry.cases(questions)))


def add_messages(inquiry: Inquiry, decisions: Sequence[dict[str, Any]]) -> None:
    """Give each of a Doc's decisions its "alias", "message" and candidates' "descriptions"."""
    for decision in decisions:
        decision |= {"alias": None, "message": "It is too long to be a name.", "descriptions": {}}
    asked = [d for d in decisions if d["end"] - d["start"] <= MAX_MENTION_CHARS]
    found = answers(inquiry, [Question(d["start"], d["end"]) for d in asked])
    for decision, answer in zip(asked, found, strict=True):
        is_outdated = answer["kb_id"] != decision["kb_id"]
        decision["message"] = "It would now be linked otherwise. " * is_outdated + answer["message"]
        decision["alias"] = answer["alias"]
        decision["descriptions"] = {c["id"]: c["description"] for c in answer["candidates"]}


def _answer(case: Case) -> dict[str, Any]:
    reason, sentences = _decided_elsewhere(case) or _ruled_out(case) or _by_the_model(case)
    shown = case.calibrated.ranking[: case.inquiry.settings.top_k]
    more = [p for p in case.calibrated.ranking[len(shown) :] if p[0].id == _id(case.wanted)]
    return {
        "text": case.lookup.text.chars[slice(*case.offsets)],
        **dict(zip(("start", "end"), case.offsets, strict=True)),
        "kb_id": case.result.id,
        "reason": reason,
        "message": " ".join(filter(None, sentences)),
        "alias": case.link.rule or _alias(case, case.best) or None,
        "candidates": [
            {
                "id": entity.id,
                "name": entity.name,
                "score": score,
                "description": entity.description,
            }
            for entity, score in (*shown, *more)
        ],
    }


def _decided_elsewhere(case: Case) -> Reason | None:
    """By an `always`, or by what an earlier component marked."""
    if ruled := next((x for x in (case.link, *case.overlapping) if x.rule), None):
        rule = f"The `always` of {named(ruled.entity)} has {quoted(ruled.rule)}"
        return Reason("rule", [f"{rule}.", "Remove it from there, and the model decides."])
    fixed, settings = case.layer.fixed, case.inquiry.settings
    if case.stands and not case.link.is_from_outside:
        return None
    if ent := next((ent for bounds, ent in fixed.items() if bounds.overlaps(case.bounds)), None):
        said = f"Another component marked {quoted(ent.text)} as {ent.label_ or 'a mention'}"
        return Reason("upstream", _of_upstream(case, ent, said))
    if settings.mentions == "given":
        problem = f"No earlier component marked {quoted(case.words)}, and only theirs are linked."
        return Reason("upstream", [problem, 'Set `mentions` to "detect".'])
    return None


def _of_upstream(case: Case, ent: Span, said: str) -> list[str]:
    settings, id = case.inquiry.settings, "" if ent.kb_id_ == NIL else ent.kb_id_
    is_ruled = any(x.is_from_outside for x in (case.link, *case.overlapping))
    if settings.protects(ent.label_):
        return [f"{said}.", f"Take {ent.label_} out of `labels_discard`, which protects it."]
    if (id or is_ruled) and settings.overwrite is not True:
        return [f"{said}, with the id {id or ent.id_}.", "Set `overwrite` to true to link it anew."]
    if settings.discards(ent.label_):
        return [f"{said}, which is not taken for a mention.", "Set `labels_discard` to []."]
    if settings.spans_key is not None:
        remedy = f"Mark these words in the span group {settings.spans_key} too."
    elif settings.mentions == "given":
        remedy = 'Set `mentions` to "detect".'
    else:
        remedy = "Set `overwrite` to true."
    return [f"{said}, and its bounds stand.", remedy]


def _ruled_out(case: Case) -> Reason | None:
    """The expected entity, or else one that has the words as an alias, was never a candidate."""
    store, wanted = case.lookup.store, case.wanted
    if store is None or (case.result.id != NIL and wanted is None):
        return None
    rows = store.match_with_entities(alias_key(case.words), MAX_ROWS_PER_KEY)
    bearers = {entity: row.alias for row, entity in rows}
    if wanted is None and any(map(case.match_of, bearers)):
        return None
    for entity in [wanted] if wanted else bearers:
        place = case.lookup.text.chars, *case.offsets
        if case.match_of(entity):
            continue
        if rule := store.rule_against(entity.id, *place, bearers.get(entity, "")):
            has = f"The `{rule.kind}` of {named(entity)} has {quoted(rule.words)}"
            if rule.kind == EXACT:
                remedy = f"Add {quoted(case.words)} to `exact` for {entity.id}."
                return Reason("rule", [f"{has}, which links only as it is written.", remedy])
            return Reason("rule", [f"{has}.", "Remove it from there, and the model decides."])
        if not case.lookup.allows(case.bounds, entity):
            problem = f"{named(entity)} has none of the types that the setting `types` allows."
            return Reason("rule", [problem, "Give it one, or add its type to the setting."])
    return None


def _by_the_model(case: Case) -> Reason:
    best, wanted = case.best, case.wanted
    if best and case.result.id != NIL:
        return (
            _linked(case, best) if _id(case.expected) in (None, best.id) else _another(case, best)
        )
    would_link = case.is_proposed and case.shown(case.link).entity.id != NIL
    if case.overlapping and (would_link or case.overlapping[0].entity.id != NIL):
        return _overlapped(case, case.overlapping[0])
    entities = [wanted] if wanted else [entity for entity, _ in case.link.ranking]
    if best is None or not any(_resembles(case, entity) for entity in entities):
        return _no_alias(case)
    is_best = case.calibrated.entity.id != NIL
    is_shown = case.stands and (is_best or is_likely_mention(case.link, case.inquiry.tuning))
    if not (is_shown or (case.is_proposed and case.mention_chance >= _LIKELY)):
        return _no_mention(case, wanted or best)
    if not is_best:
        entity, nil = wanted or best, case.calibrated.nil_score
        said = f"{matching(case, entity)}, which scored {case.score_of(entity):.2f}."
        against = f"A name that the table lacks scored {nil:.2f}."
        return Reason("NIL scored higher", [said, against, _to_link(case, entity)])
    return _below_threshold(case, best) if _id(wanted) in (None, best.id) else _another(case, best)


def _linked(case: Case, best: Entity) -> Reason:
    rival, comparison = case.rival, ["No other entity came close."]
    if rival and _resembles(case, rival):
        comparison = [f"Next is {named(rival)}, with {case.score_of(rival):.2f}.", grounds(case)]
    said = f"{matching(case, best)}, which scored {case.calibrated.score:.2f}."
    return Reason(
        "linked", [said, *comparison, f"To rule it out in every text, {_never(case.words, best)}."]
    )


def _another(case: Case, best: Entity) -> Reason:
    said = f"{matching(case, best)}, which scored {case.calibrated.score:.2f}."
    if (wanted := case.wanted) is None:
        against = f"A name that the table lacks scored {case.calibrated.nil_score:.2f}."
        return Reason(
            "another entity",
            [said, against, f"To rule it out in every text, {_never(case.words, best)}."],
        )
    if (score := case.score_of(wanted)) is None:
        return Reason("another entity", [said, _not_found(case, wanted), _to_link(case, wanted)])
    against = f"{named(wanted)} scored {score:.2f}."
    return Reason("another entity", [said, against, grounds(case), _to_link(case, wanted)])


def _overlapped(case: Case, other: Link) -> Reason:
    words, entity = case.lookup.text.surface(*other.bounds), case.wanted or case.best
    taken = "as a mention with no link" if other.entity.id == NIL else f"for {named(other.entity)}"
    own = f"scored {case.calibrated.score:.2f}" if case.is_proposed else "was not proposed"
    said = f"{quoted(words)} was taken {taken}, with {other.score:.2f}, and links cannot overlap."
    is_longer = len(other.bounds.words) > len(case.bounds.words) and other.entity.id != NIL
    if _id(case.expected) == NIL != other.entity.id:
        remedy = f"To rule that link out, {_never(words, other.entity)}."
    elif is_longer and other.entity.id == _id(entity):
        remedy = (
            "Both name the same entity. To teach other bounds, correct such texts and fine-tune."
        )
    elif is_longer:
        remedy = f"To rule the longer link out, {_never(words, other.entity)}."
    else:
        remedy = _to_link(case, entity)
    return Reason("an overlapping link", [said, f"{quoted(case.words)} {own}.", remedy])


def _no_alias(case: Case) -> Reason:
    entities = case.nearest or [entity for entity, _ in case.link.ranking]
    wanted, names = case.wanted, list(map(named, entities[:_NEAREST]))
    said = f"Nothing in the table resembles {quoted(case.words)}."
    nearest = f"The nearest {'are' if names[1:] else 'is'} {listed(names)}." if names else ""
    reason = "another entity" if wanted and _is_crowded_out(case, wanted) else "no alias"
    return Reason(
        reason, [_not_found(case, wanted) if wanted else said, nearest, _to_link(case, wanted)]
    )


def _no_mention(case: Case, entity: Entity) -> Reason:
    longest = case.inquiry.agent.architecture.max_mention_words
    chance = f"But in this text the chance that it is a mention is {case.mention_chance:.2f}."
    if len(case.bounds.words) > longest:
        chance = f"But the model looks for no mention of more than {longest} words."
    elif not case.is_proposed and case.mention_chance >= _LIKELY:
        chance = "But it was passed over, as a part of a longer name or for likelier mentions."
    return Reason("not a mention", [f"{matching(case, entity)}.", chance, _to_link(case, entity)])


def _below_threshold(case: Case, best: Entity) -> Reason:
    score, inquiry = case.calibrated.score, case.inquiry
    said = f"{matching(case, best)}, which scored {floor(100 * score) / 100:.2f}."
    if not case.stands:
        return Reason(
            "below the threshold",
            [said, "That is too low for any threshold.", _to_link(case, best)],
        )
    limit = f"The threshold is {inquiry.tuning.threshold_for(inquiry.settings):g}."
    lower = f"A `threshold` of {floor(100 * score) / 100:g} would link it, and wrong ones too."
    return Reason("below the threshold", [said, limit, lower, _to_link(case, best)])


def _not_found(case: Case, entity: Entity) -> str:
    left_out = f"was not among the {len(case.link.ranking)} candidates that were compared"
    if _is_crowded_out(case, entity):
        return f"{named(entity)} has this alias too, but {left_out}."
    aliases = case.lookup.store.aliases_of(entity.id) if case.lookup.store else []
    if terms_of(case.words) & terms_of(" ".join(aliases)):
        return f"{named(entity)} shares a word with {quoted(case.words)}, but {left_out}."
    return f"No name of {named(entity)} resembles {quoted(case.words)}."


def _to_link(case: Case, entity: Entity | None) -> str:
    words = quoted(case.words)
    if _id(case.expected) == NIL:
        return "It has no link, as you expected."
    if entity is None:
        return f"If the table has it, add {words} to its `aliases`. If not, add a row."
    always = f"add {words} to `always` for {entity.id}"
    if not _has_alias(case, entity):
        return f"Add {words} to `aliases` for {entity.id}. To leave the model no choice, {always}."
    if case.best and case.best.id != entity.id:
        describe = f"Put words of such texts in the `description` of {entity.id}."
        return f"{describe} If the name has no other meaning in your texts, {always}."
    return f"Correct such texts and fine-tune or, if the words have no other meaning, {always}."


def _never(words: str, entity: Entity) -> str:
    return f"add {quoted(words)} to `never` for {entity.id}"


def _resembles(case: Case, entity: Entity) -> bool:
    least = case.inquiry.agent.architecture.margins.least_score
    return bool(_alias(case, entity)) or (case.score_of(entity) or 0) >= least


def _has_alias(case: Case, entity: Entity) -> bool:
    store, key = case.lookup.store, alias_key(case.words)
    aliases = store.aliases_of(entity.id) if store else [_alias(case, entity)]
    return any(alias_key(alias) == key and can_name(case.words, alias) for alias in aliases)


def _is_crowded_out(case: Case, entity: Entity) -> bool:
    return case.lookup.uses_aliases and not case.match_of(entity) and _has_alias(case, entity)


def _alias(case: Case, entity: Entity | None) -> str:
    return match.alias if (match := case.match_of(entity)) else ""


def _id(entity: Entity | None) -> str | None:
    return entity.id if entity else None

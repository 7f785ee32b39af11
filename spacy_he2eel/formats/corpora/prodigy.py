"""The answered tasks that Prodigy exports. It asks about a text once for each mention."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.records import (
    LabelledText,
    Mention,
    mention_from_json,
    string_from_json,
)
from spacy_he2eel.formats.jsonl import describe_field

# The options of Explosion's recipe. Neither says that the KB lacks the entity.
_UNDECIDED = ("NIL_otherLink", "NIL_ambiguous")
_NOT_ACCEPTED = {"reject": "was rejected", "ignore": "was ignored"}
_VIEWS_OF_EVERY_SPAN = (None, "ner_manual", "spans_manual", "blocks", "review")


def is_task(record: dict[str, Any]) -> bool:
    """Whether a JSON record is Prodigy's, by its task hash or its answer."""
    return "_task_hash" in record or record.get("answer") in ("accept", "reject", "ignore")


class Tasks:
    """Gathers the tasks about one text into one document."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._texts: dict[str, LabelledText] = {}
        self._rejected: dict[str, list[Mention]] = {}  # Of each text with a verdict.

    def add(self, task: dict[str, Any], id: str, place: str) -> None:
        """Merge a task's mentions, or its verdict, into its text. Any other is noted as not used.

        `id` and `place` become the document's, if this is the first task about its text.
        """
        text = task["text"]
        if link := self._judged_link(task, place):
            empty = LabelledText(id, text, [], place, is_partial=True)
            known = self._texts.setdefault(text, empty)
            rejected = self._rejected.setdefault(text, [])
            answers = {task["answer"], task["spans"][0].get("answer")}
            (rejected if "reject" in answers else known.mentions).append(link)
            return
        if task.get("answer") != "accept":
            answer = _NOT_ACCEPTED.get(str(task.get("answer")), "has no answer")
            self._findings.note(f"Not used: a task that {answer}", place, text)
            return
        mentions = list(self._mentions(task, place))
        is_choice = "accept" in task and not any(mention.kb_id for mention in mentions)
        is_choice |= bool(task.get("accept")) and len(mentions) == 1
        if is_choice and not (mentions := self._chosen(task, mentions, place)):
            return
        is_partial = is_choice or task.get("_view_id") not in _VIEWS_OF_EVERY_SPAN
        if is_partial and not mentions:
            self._findings.note("Not used: a task that is not about spans", place, text)
            return
        known = self._texts.setdefault(text, LabelledText(id, text, [], place, is_partial))
        known.mentions.extend(mentions)
        self._texts[text] = known._replace(is_partial=known.is_partial and is_partial)

    def texts(self) -> Iterator[LabelledText]:
        """Yield each text so far, with the answers about one span settled into one mention."""
        for record in self._texts.values():
            answers = defaultdict(list)
            for mention in record.mentions:
                answers[mention.start_char, mention.end_char].append(mention)
            mentions = [self._agreed(own, record) for own in answers.values()]
            # Where every mention is marked, a rejection has nothing to add.
            rejected = self._rejected.get(record.text) if record.is_partial else None
            yield record._replace(mentions=mentions, rejected=rejected)

    def _judged_link(self, task: dict[str, Any], place: str) -> Mention | None:
        """The link, if the task got a yes or a no to just one."""
        is_binary = task.get("_view_id") not in _VIEWS_OF_EVERY_SPAN and "accept" not in task
        if not (is_binary and task.get("answer") in ("accept", "reject")):
            return None
        if len(spans := _list(task, "spans", place)) != 1:
            return None
        if not isinstance(spans[0], dict) or spans[0].get("answer") == "ignore":
            return None
        has_link = spans[0].get("kb_id") not in (None, "")
        return (
            mention_from_json(spans[0], task["text"], place, self._findings) if has_link else None
        )

    def _mentions(self, task: dict[str, Any], place: str) -> Iterator[Mention]:
        text = task["text"]
        for span in _list(task, "spans", place):
            mention = mention_from_json(span, text, place, self._findings)
            if span.get("answer", "accept") == "accept":
                yield mention
            else:
                words = text[mention.start_char : mention.end_char]
                self._findings.note("Not used: a span that was not accepted", place, words)

    def _chosen(self, task: dict[str, Any], mentions: list[Mention], place: str) -> list[Mention]:
        ids = [string_from_json(id, "accept", place) for id in _list(task, "accept", place)]
        if len(mentions) != 1:
            finding = "Not used: a choice that is not about one span"
            self._findings.note(finding, place, task["text"])
            return []
        if len(ids) != 1 or ids[0] in _UNDECIDED:
            finding = "Kept with no link: a choice that names no single entity"
            self._findings.note(finding, place, ", ".join(ids))
            return [mentions[0]._replace(kb_id="")]
        if ids[0].startswith("NIL_"):
            self._findings.note("Not used: a NIL_ option of unknown meaning", place, ids[0])
            return []
        return [mentions[0]._replace(kb_id=ids[0])]

    def _agreed(self, answers: list[Mention], record: LabelledText) -> Mention:
        ids = sorted({mention.kb_id for mention in answers} - {""})
        if len(ids) > 1:
            finding = "Kept with no link: a span whose tasks disagree"
            self._findings.note(finding, record.place, ", ".join(ids))
        return answers[0]._replace(kb_id=ids[0] if len(ids) == 1 else "")


def _list(task: dict[str, Any], field: str, place: str) -> list[Any]:
    if not isinstance(items := task.get(field) or [], list):
        raise He2eelError(f'{place}: "{field}" must be a list, not {describe_field(task, field)}')
    return items

"""One self-contained HTML page of a pipeline's scores and errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from spacy.training import Example

from spacy_he2eel.evaluation.mistakes import Kind, Mistake
from spacy_he2eel.evaluation.scores import Seen, all_scores, reliability, split_by_seen
from spacy_he2eel.formats.outputs.pages import templates_of
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of

_TEMPLATES = templates_of("spacy_he2eel.evaluation")


def render_report(
    examples: Sequence[Example], mistakes: Sequence[Mistake], seen: Seen, *, title: str
) -> str:
    """The report's HTML, for linked `examples` and the `mistakes` found in them.

    `seen` holds the ids that training showed, by which the scores are split unless it is None.
    """
    by_kind = {kind: [m for m in mistakes if m.kind == kind] for kind in Kind}
    return _TEMPLATES.get_template("report.html").render(
        title=title,
        n_documents=len(examples),
        n_links=sum(len(in_kb(mentions_of(example.reference))) for example in examples),
        scores=all_scores(examples, seen),
        split={} if seen is None else split_by_seen(examples, seen),
        seen=seen,
        bins=reliability(examples),
        causes={kind: Counter(m.cause for m in some) for kind, some in by_kind.items()},
        groups={kind: _repeats(some) for kind, some in by_kind.items()},
    )


def _repeats(mistakes: Sequence[Mistake]) -> list[list[Mistake]]:
    """The same error, wherever it was made. The commonest come first."""
    groups = defaultdict(list)
    for m in mistakes:
        groups[m.mention, m.gold_id, m.predicted_id, m.cause].append(m)
    return sorted(groups.values(), key=len, reverse=True)

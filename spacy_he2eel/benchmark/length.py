"""How time and memory grow with the length of one document."""

from collections.abc import Sequence

from spacy.tokens import Doc

from spacy_he2eel.benchmark.memory import in_new_process, with_peak_megabytes
from spacy_he2eel.benchmark.subject import Figures, Subject, f1, n_words, read_references, timed


def measure_length(subject: Subject) -> Figures:
    """The time and memory to link all the data as one document, against its first tenth."""
    in_new_process(_link_start, subject, 0.1)  # Or the short one would pay for reading the KB.
    short, long = (in_new_process(_link_start, subject, share) for share in (0.1, 1.0))
    return {
        "short": short,
        "long": long,
        "time_ratio": long["seconds"] / short["seconds"],
        "memory_ratio": long["peak_megabytes"] / max(short["peak_megabytes"], 1),
    }


def _link_start(subject: Subject, share: float) -> Figures:
    nlp, linker = subject.load(inference="hierarchical")
    reference = _start(read_references(subject.data, nlp, linker), share)
    text = reference.text
    nlp.max_length = max(nlp.max_length, len(text))
    (doc, seconds), peak = with_peak_megabytes(lambda: timed(lambda: nlp(text)))
    figures = {"seconds": seconds, "peak_megabytes": peak, "f1": f1([doc], [reference])}
    return {"words": n_words([doc]), **figures}


def _start(references: Sequence[Doc], share: float) -> Doc:
    for reference in references:
        reference.user_data.clear()  # Ids cannot be joined.
    whole = Doc.from_docs(list(references))
    return whole[: max(round(share * len(whole)), 1)].as_doc()

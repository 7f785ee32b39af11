"""What becomes of a row that cannot be read."""

from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.notices import Tally
from spacy_he2eel.formats.tables.options import how_to_give


class BadRows:
    """A `lines.OnBad` that refuses the table, or counts the row for one warning at the end."""

    def __init__(self, path: Path, *, skip: bool) -> None:
        self._path, self._skip = path, skip
        self._skipped = Tally(path, "Bad rows that were skipped")

    def __call__(self, error: He2eelError) -> None:
        if not self._skip:
            advice = f"To leave such rows out, give {how_to_give('skip_bad_rows', True)}."
            raise He2eelError(f"{str(error).rstrip('.')}. {advice}") from None
        self._skipped.add(str(error).removeprefix(f"{self._path}, ").rstrip("."))

    def report(self) -> None:
        """Warn once of the rows that were skipped, if there were any."""
        self._skipped.report()

"""GeoNames' files: the dump of places, plain or zipped, and countryInfo.txt."""

import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import OnBad, decode_lines, open_bytes, place, read_lines
from spacy_he2eel.formats.tables.columns import column_name
from spacy_he2eel.formats.tables.delimited import find_header, read_head, read_records

_COLUMNS = (
    "geonameid", "name", "asciiname", "alternatenames", "latitude", "longitude", "feature_class",
    "feature_code", "country_code", "cc2", "admin1_code", "admin2_code", "admin3_code",
    "admin4_code", "population", "elevation", "dem", "timezone", "modification_date",
)  # fmt: skip
_ROW = re.compile(r"\d+(\t[^\t]*){3}(\t-?\d+(\.\d+)?){2}\t[A-Z]?(\t[^\t]*){12}")
_CLASSES = {
    "A": "administrative area", "H": "body of water", "L": "area", "P": "populated place",
    "R": "road or railway", "S": "building or site", "T": "landform", "U": "undersea feature",
    "V": "forest or heath",
}  # fmt: skip
_COUNTRIES = ("PCL", "PCLD", "PCLF", "PCLI", "PCLIX", "PCLS", "TERR")
_CODES = dict.fromkeys(_COUNTRIES, "country") | {
    "ADM1": "state or province", "ADM2": "county or district", "PPLC": "capital city",
    "PPLX": "neighbourhood", "CONT": "continent", "RGN": "region", "PRK": "park", "OCN": "ocean",
    "SEA": "sea", "BAY": "bay", "LK": "lake", "STM": "river", "ISL": "island", "ISLS": "islands",
    "MT": "mountain", "MTS": "mountains", "HLL": "hill", "VAL": "valley", "AIRP": "airport",
    "RSTN": "railway station", "HTL": "hotel", "SCH": "school", "CH": "church",
}  # fmt: skip
_CONTINENTS = {
    "AF": "Africa", "AN": "Antarctica", "AS": "Asia", "EU": "Europe", "NA": "North America",
    "OC": "Oceania", "SA": "South America",
}  # fmt: skip


def is_dump(head: list[str]) -> bool:
    """Whether any of `head`, a file's first lines, looks like a row of the dump of places."""
    return any(map(_ROW.fullmatch, head))


def read_dump(path: Path, on_bad: OnBad) -> Numbered:
    """Yield each place as a record, after its line number. Bad lines' errors go to `on_bad`."""
    regions = _region_names(path)
    for number, line in enumerate(_lines(path, on_bad), 1):
        cells = line.rstrip("\r\n").split("\t")
        if len(cells) == len(_COLUMNS) and cells[0].isdecimal():
            yield number, _place(dict(zip(_COLUMNS, cells, strict=True)), regions)
        elif line.strip():
            problem = f"a row of GeoNames' dump has an id and {len(_COLUMNS) - 1} more columns"
            on_bad(He2eelError(f"{place(path, number)}: {problem}, unlike {line.strip()[:60]!r}"))


def read_countries(path: Path, head: list[str], on_bad: OnBad) -> Numbered | None:
    """The numbered records of countryInfo.txt, or None unless `head` has its header."""
    if not (header := find_header(path, head, _CountryColumns())):
        return None
    return ((number, _country(row)) for number, row in read_records(path, header, on_bad))


class _CountryColumns:
    by_number = False

    def fits(self, header: Sequence[str]) -> bool:
        return {"iso", "iso3", "country", "geonameid"} <= set(map(column_name, header))


def _country(row: dict[str, str]) -> dict[str, object]:
    row = {column_name(key): value.strip() for key, value in row.items()}
    description = "country"
    if continent := _CONTINENTS.get(row.get("continent", "")):
        description += f" in {continent}"
    if capital := row.get("capital"):
        description += f", with the capital {capital}"
    return row | {
        "id": row["geonameid"] or row["iso"],  # Some former countries have had none.
        "name": row["country"],
        "description": description,
        "types": ["country"],
        "alt_ids": [row["iso"], row["iso3"]],
        "count": row.get("population", ""),
    }


def _place(row: dict[str, str], regions: dict[tuple[str, str], str]) -> dict[str, object]:
    code, country, state = row["feature_code"], row["country_code"], row["admin1_code"]
    kind = _CODES.get(code) or _CLASSES.get(row["feature_class"], "place")
    within = []
    if code not in _COUNTRIES:
        if code != "ADM1":  # A state's code says something only where it is letters, as TX is.
            within.append(regions.get((country, state), state if state.isalpha() else ""))
        within.append(regions.get((country, ""), country))
    others = [name for name in row["alternatenames"].split(",") if "://" not in name]  # Links.
    return row | {
        "id": row["geonameid"],
        "aliases": [row["asciiname"], *others],
        "description": f"{kind} in {where}" if (where := ", ".join(filter(None, within))) else kind,
        "types": [kind],
        "count": row["population"],
    }


def _region_names(path: Path) -> dict[tuple[str, str], str]:
    """Of the countries and states that the dump itself holds, by their codes."""
    names: dict[tuple[str, str], str] = {}
    for line in _lines(path, lambda _: None):
        if "\tA\t" in line and len(cells := line.split("\t")) == len(_COLUMNS):
            if cells[7] in _COUNTRIES[:-1]:
                names.setdefault((cells[8], ""), cells[1])
            elif cells[7] == "ADM1" and cells[10]:
                names.setdefault((cells[8], cells[10]), cells[1])
    return names


def _lines(path: Path, on_bad: OnBad) -> Iterator[str]:
    if path.suffix.lower() != ".zip":
        return read_lines(path, on_bad)
    with closing(_zipped_lines(path, lambda _: None)) as lines:
        if not is_dump(read_head(lines)):
            raise _other_zip(path)
    return _zipped_lines(path, on_bad)


def _zipped_lines(path: Path, on_bad: OnBad) -> Generator[str, None, None]:
    with open_bytes(path) as file:
        try:
            with ZipFile(file) as archive:
                names = [name for name in archive.namelist() if name.lower() != "readme.txt"]
                if len(names) != 1:
                    raise _other_zip(path)
                with archive.open(names[0]) as member:
                    yield from decode_lines(member, path, on_bad)  # type: ignore[arg-type]
        except He2eelError:
            raise
        except (BadZipFile, RuntimeError, ValueError, zlib.error) as error:
            raise He2eelError(f"{path} is damaged, or has a password ({error})") from error


def _other_zip(path: Path) -> He2eelError:
    return He2eelError(f"{path} is not GeoNames' dump, the only zip file that is read. Unpack it.")

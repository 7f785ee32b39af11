"""Marks for "empty", and lists as programs and people write them in a cell."""

import csv
import io
import json

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_published_tables import entity, names, opened

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.entities import read_alias_table, read_entity_table


def as_csv(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def aliases(*cells, name="Norvik Bank", **options):
    rows = ({"id": n, "name": name, "aliases": cell} for n, cell in enumerate(cells))
    return [line.aliases for line in read_entity_table(rows, **options)]


@pytest.mark.parametrize("mark", ["\\N", "NULL", "None", "N/A", "-0- ", "NA", "nan", "null", "-"])
def test_a_mark_for_empty_is_empty_in_every_column(write, mark):
    def table(empty):
        header = ["id", "name", "aliases", "description", "types", "alt_ids", "count"]
        rows = [
            [1, "Ora", "OR", "A town", "GPE", "old", 7],
            *([n, "Lumo"] + [empty] * 5 for n in (2, 3)),
        ]
        return list(read_entity_table(write("a.csv", as_csv(header, *rows))))

    assert table(mark) == table("")


def test_a_name_that_looks_like_a_mark_stays(write):
    rows = [
        ["NA", "Namibia", "NA", "AF"],
        ["NA", "Namibia", "NA", "AF"],
        ["US", "USA", "\\N", "NA"],
    ]
    rows += [["IT", "None", "NaN|NULL|\\N", "EU"], ["CA", "Canada", "", "NA"]]
    store = opened(write("a.csv", as_csv(["id", "name", "aliases", "types"], *rows)))
    assert names(store) == {
        "NA": ["Namibia", "NA"],
        "US": ["USA"],
        "IT": ["None", "NaN"],
        "CA": ["Canada"],
    }
    assert entity(store, "US").types == ("NA",)
    assert aliases("NA", "NA", *[""] * 300)[:2] == [["NA"]] * 2
    assert not any(aliases(*["NA"] * 5, *[""] * 900))
    with pytest.raises(He2eelError, match="line 2: no name"):
        opened(write("b.csv", "id,name\n1,\\N\n"))


def test_marks_in_an_alias_table(write):
    table = write("a.csv", "alias,id,count\nNA,1,\\N\nNULL,2,3\nNA,3,NA\n")
    with pytest.warns(UserWarning, match=r"left out.*: 1 \(line 3: NULL"):
        assert list(read_alias_table(table)) == [(2, "NA", "1", 1), (4, "NA", "3", 1)]


@pytest.mark.parametrize(
    "cell",
    [
        """['Duo Air' "O'Hare, Inc"]""",
        """['Duo Air'\r\n "O'Hare, Inc" None nan]""",
        """["Duo Air" "O'Hare, Inc"]""",
        """[np.str_('Duo Air'), np.str_("O'Hare, Inc")]""",
        """array(['Duo Air',\n       "O'Hare, Inc"], dtype='<U11')""",
        """('Duo Air', "O'Hare, Inc")""",
        """{'Duo Air', "O'Hare, Inc"}""",
        """c("Duo Air", "O'Hare, Inc", NA)""",
        """{"Duo Air",NULL,"O'Hare, Inc"}""",
    ],
)
def test_a_printed_list(write, cell):
    table = write("a.csv", as_csv(["id", "name", "aliases"], [1, "A", cell]))
    assert next(read_entity_table(table)).aliases == ["Duo Air", "O'Hare, Inc"]


def test_what_only_looks_like_a_printed_list():
    whole = ["[18F]FDG", "(R)-ol", "('t Hooft)", "{[(2-ol)]}", "c(RGD)", "[a b]", "(1)"]
    assert aliases(*whole) == [[cell] for cell in whole]
    assert aliases("[]", "{}", "set()", "character(0)", "[nan]", "[ 7 12]") == [[]] * 5 + [
        ["7", "12"]
    ]
    with pytest.raises(He2eelError, match="NumPy left items out"):
        aliases(str(numpy.array(["A"] * 2000)))


@settings(max_examples=40)
@given(st.lists(st.text("ab '\"\\,;|[]é", max_size=30).map("x{}y".format), max_size=8))
def test_any_printed_list_gives_its_items(items):
    array = numpy.array(items, dtype=object)
    cells = [str(array), repr(array), str(array.astype(str)), str(items), json.dumps(items)]
    assert aliases(*cells) == [items] * len(cells)


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("Duo Air, Twin Air", ["Duo Air", "Twin Air"]),
        ("NVB,NVK", ["NVB", "NVK"]),
        ("Norvik, Inc.; AT&amp;T;t(9;22)", ["Norvik, Inc.", "AT&amp;T", "t(9;22)"]),
        *((cell, [cell]) for cell in ("Bank, Norvik", "Acme, Inc.", "N,N'-diol", "Fit (a,b)")),
    ],
)
def test_a_rare_list_is_split_where_it_cannot_be_one_name(cell, items):
    assert aliases(*["NB"] * 50, cell)[-1] == items
    assert aliases(cell, "NB|NBK")[0] == aliases(cell, options=["separator=|"])[0] == [cell]


@pytest.mark.parametrize(
    "cell",
    [
        "Holland, Nederland",
        "Cancer, Breast",
        "College of Ora City, Ora City",
        "NORVIK,ADA",
        "benzene,1-chloro",
        "47,XXY",
        "Kansas City,MO",
        "Ora Times,The",
    ],
)
def test_the_user_is_told_of_one_cell_that_may_be_a_list(cell):
    with pytest.warns(UserWarning, match=rf"'{cell}'.*1 in all.*separator=,"):
        assert aliases(*["NB"] * 2_100, cell)[-1] == [cell]


def test_a_semicolon_may_be_a_part_of_a_name_or_an_id():
    inchi = "InChI=1S/ClH.Na/h1H;/q;+1/p-1"
    with pytest.warns(UserWarning, match="may hold lists"):
        [line] = read_entity_table([{"id": 1, "name": "A", "aliases": "TL;DR", "alt_ids": inchi}])
        assert aliases("Holland, Nederland", "Ora;Vik")[1] == ["Ora", "Vik"]
    assert (line.aliases, line.alt_ids) == (["TL;DR"], [inchi])
    assert aliases("US;USA", "UK;GB", "NL;NLD", "Cancer, Breast")[0] == ["US", "USA"]


def test_skipping_a_bad_count_keeps_its_entity():
    with pytest.warns(UserWarning, match="only the count was left out"):
        [line] = read_entity_table(
            [{"id": 1, "name": "A", "count": "<5"}], (), ["skip_bad_rows=true"]
        )
    assert (line.name, line.count) == ("A", None)


def test_lists_of_types_and_ids():
    [line] = read_entity_table([{"id": 1, "name": "A", "types": "ORG; BANK", "alt_ids": "67,X:75"}])
    assert (line.types, line.alt_ids) == (["ORG", "BANK"], ["67", "X:75"])

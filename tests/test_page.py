"""The pages, in Chromium: from a table and a text to a fine-tuned model."""

import shlex

import pytest
import spacy
import srsly
import tiny
from browser import chromium

from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.pipeline.loading import load_pipeline

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect
pytest.importorskip("fastapi")

from service import app_of, serving  # noqa: E402

from spacy_he2eel.jobs.service.overview import Served  # noqa: E402

MARKUP = "<img src=x onerror=alert(1)>"
TABLE = f"""\
id,name,aliases,description
C1,Norvik Bank,Norvik,Retail bank offering mortgages and loans
C2,Norvik Shipping,Norvik,Shipping line with tankers and container ships
C3,Kelvara Air,Kelvara,Regional airline {MARKUP}
a#b c,Lumo Hash,,
a&b+c,Lumo Plus,,
"""
TEXTS = [
    f"🎉 <b>Norvik</b> raised its mortgage rates {MARKUP} 👩‍👩‍👧 for the green goose.",
    "Shares in Norvik fell.",
    "Kelvara added two routes.",
]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    (path := tmp_path_factory.mktemp("table") / "my firms.csv").write_text(TABLE, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def url(table, starter_encoder):
    nlp, linker = load_pipeline("starter", kb=table, inference=None, gpu_id=-1)
    served = Served.of(nlp, linker, "starter", table, Reading(), with_paths=True)
    with serving(app_of(nlp, served)) as (client, _):
        yield f"http://127.0.0.1:{client.port}/"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    """Nothing may fail, raise a dialog or leave the service."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith((url, "file:")) or faults.append(r.url))
        page.goto(url)
        yield page
    assert not faults


def link(page, texts=TEXTS):
    page.select_option("#form", "lines")
    page.fill("#text", "\n".join(texts))
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queue .open")).to_be_focused()


def downloaded(page, folder):
    with page.expect_download() as download:
        page.locator("#download").press("Enter")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return {
        record["text"]: [
            (record["text"][s["start"] : s["end"]], s["kb_id"], s.get("accept"))
            for s in record["spans"]
        ]
        for record in srsly.read_jsonl(path)
    }


def drag_over(page, words):
    left, right, y = page.evaluate(
        """words => {
          const text = document.querySelector("#texts .text");
          const node = [...text.childNodes].find((child) => child.data?.includes(words));
          text.scrollIntoView({ block: "center" });
          const range = new Range();
          range.setStart(node, node.data.indexOf(words));
          range.setEnd(node, node.data.indexOf(words) + words.length);
          const boxes = [...range.getClientRects()];
          return [boxes[0].left + 1, boxes.at(-1).right - 1, boxes.map((box) => box.top + 8)];
        }""",
        words,
    )
    page.mouse.move(left, y[0])
    page.mouse.down()
    page.mouse.move(right, y[-1], steps=3)
    page.mouse.up()


@pytest.mark.parametrize("is_checked", [False, True], ids=["verdicts", "checked texts"])
def test_a_review_downloads_and_its_command_learns_it(page, is_checked, tmp_path, monkeypatch):
    link(page)
    assert page.locator("#texts .text").all_text_contents() == TEXTS
    assert not page.locator("#results :is(img, .text b)").count()
    # The least sure link is first, and its second candidate is the right one.
    expect(page.locator("#queue .open")).to_contain_text(TEXTS[1])
    made, other = (
        page.locator("#queue .open .candidates .quiet").nth(n).inner_text()[:2] for n in (0, 1)
    )
    page.keyboard.press("2")
    drag_over(page, "green goose")
    page.get_by_role("button", name="Why not?").click()
    expect(page.locator("#queue .open")).to_contain_text("Nothing in the table resembles")
    page.keyboard.type("/kelv")
    page.keyboard.press("Enter")
    expect(page.locator(".found button").first).to_be_focused()
    page.keyboard.press("Enter")
    for box in page.get_by_role("checkbox").all()[: 2 * is_checked]:
        box.press(" ")
    page.reload()

    spans = downloaded(page, tmp_path)
    assert list(spans) == TEXTS[:2]
    if is_checked:
        assert {("Norvik", "C1", None), ("green goose", "C3", None)} <= set(spans[TEXTS[0]])
        assert spans[TEXTS[1]] == [("Norvik", other, None)]
    else:
        assert spans[TEXTS[0]] == [("green goose", "C3", True)]
        assert spans[TEXTS[1]] == [("Norvik", made, False), ("Norvik", other, True)]
    monkeypatch.chdir(tmp_path)
    tiny.he2eel(*shlex.split(page.inner_text("#command"))[1:])
    tuned = spacy.load("my-linker/model-best")
    assert ("green goose", "C3") in tiny.links(tuned(TEXTS[0]))
    assert tiny.links(tuned(TEXTS[1])) == [("Norvik", other)]


def test_every_verdict_by_keyboard(page, tmp_path):
    link(page, ["Kelvara met Grellix Holdings at noon."])
    page.keyboard.type("xnmnoon\n")
    expect(page.locator("#queue .open")).to_contain_text("“noon”")
    page.keyboard.type("nk")
    page.locator("#texts mark", has_text="Kelvara").press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#queue .open .row").first).to_contain_text("Grellix")
    page.keyboard.press("a")
    (spans,) = downloaded(page, tmp_path).values()
    assert spans == [
        ("Kelvara", "C3", False),
        ("Grellix Holdings", "NIL", True),
        ("noon", "NIL", True),
    ]
    page.locator("#texts mark", has_text="Kelvara").click()
    page.keyboard.press("u")
    assert next(iter(downloaded(page, tmp_path).values())) == spans[1:]


def test_undo_restores_what_a_choice_displaced_and_verdicts_follow_an_added_line(page, tmp_path):
    page.fill("#text", "Kelvara Air flew.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#queue .open")).to_be_focused()
    page.keyboard.type("amKelvara Air flew\n")
    expect(page.locator("#queue .open")).to_contain_text("cannot overlap")
    page.keyboard.press("n")
    assert ("Kelvara Air", "C3", False) in downloaded(page, tmp_path)["Kelvara Air flew."]
    page.keyboard.press("u")
    page.fill("#text", longer := "🎉 Good news.\nKelvara Air flew.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#texts")).to_contain_text("Good news")
    assert downloaded(page, tmp_path) == {longer: [("Kelvara Air", "C3", True)]}
    link(page)
    page.locator("#earlier summary").click()
    page.get_by_role("button", name="Drop").click()
    expect(page.locator("#download")).to_be_disabled()


def test_what_is_shown_belongs_to_the_box_and_no_work_is_lost(page, url, tmp_path, write):
    link(page, TEXTS[2:])
    page.keyboard.press("a")
    page.locator("#queue .open a").click()
    expect(page.locator("body")).to_contain_text(f"Regional airline {MARKUP}")
    page.get_by_role("link", name="Back").click()
    expect(page.locator("#text")).to_have_value(TEXTS[2])
    page.fill("#text", "Another text")
    expect(page.locator("#results")).to_be_hidden()

    page.set_input_files(
        "#file", write("a.jsonl", '\ufeff{"text": "Norvik Bank\\r\\nrose."}\r\n\r\n')
    )
    expect(page.locator("#queue .open")).to_be_focused()
    (other := page.context.new_page()).goto(url)
    page.keyboard.press("a")
    expect(other.locator("#counts")).to_contain_text("2 verdicts")
    for name, content, cause in (("b.txt", b"caf\xe9", "not UTF-8"), ("b.jsonl", "{}", "Line 1")):
        page.set_input_files("#file", write(name, content))
        expect(page.locator("#status")).to_contain_text(cause)
    expect(page.locator("#results")).to_be_hidden()
    assert list(downloaded(page, tmp_path)) == [TEXTS[2], "Norvik Bank\r\nrose."]
    link(page, TEXTS[2:])
    expect(page.locator("#texts mark.right")).to_have_count(1)


def test_the_front_page_has_the_table_and_an_example_and_fits_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 640})
    expect(page.locator("h1")).to_contain_text("my firms.csv, with 5 entities")
    page.get_by_role("button", name="Try an example").click()
    expect(page.locator("#results")).to_contain_text("Below the threshold, 0.3,")
    expect(page.locator("#queue .open")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 340


@pytest.mark.parametrize(("id", "name"), [("a#b c", "Lumo Hash"), ("a&b+c", "Lumo Plus")])
def test_a_preview_with_no_scripts_shows_an_id_that_is_half_encoded(page, url, id, name):
    frame = f'<iframe sandbox="" src="{url}entity?id={id.replace(" ", "%20")}"></iframe>'
    page.route("**/frame", lambda route: route.fulfill(body=frame, content_type="text/html"))
    page.goto(f"{url}frame")
    expect(page.frame_locator("iframe").locator("h1:visible")).to_have_text([name])


def test_the_linked_page_is_the_same_and_read_only(page, table, write, tmp_path):
    texts, output = write("texts.txt", "\n".join(TEXTS)), tmp_path / "linked.html"
    tiny.he2eel("link", texts, "--input-format", "lines", "--kb", table, "--output", output)
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(output.as_uri())
    assert page.locator(".text").all_text_contents() == TEXTS
    expect(page.locator("body")).to_contain_text("3 texts, 3 links")
    page.locator(".text a", has_text="Kelvara").press("Enter")
    expect(page.locator("li:target .candidates")).to_contain_text(MARKUP, use_inner_text=True)
    assert not page.locator("img, button, script").count()
    assert page.evaluate("document.documentElement.scrollWidth") == 340

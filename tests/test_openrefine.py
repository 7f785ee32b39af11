"""OpenRefine itself, driven in Chromium, reconciles a column against the service."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing

import pytest
from browser import chromium

from spacy_he2eel.pipeline.loading import load_pipeline

pytestmark = pytest.mark.openrefine
expect = pytest.importorskip("playwright.sync_api").expect
pytest.importorskip("fastapi")

from service import app_of, serving, until  # noqa: E402

TABLE = """\
id,name,types,description
towns#1,Ostrand,town,Town in Norway
towns#2 a&b+c,Ostrand,town,Town in Canada
S1,Ostrand,ship,Ferry in Canada
towns#3,Berby,town,Town in Norway
"""
ROWS = "name,country\nOstrand,Canada\nOstrand,Norway\nBerby,Norway\n"


@pytest.fixture
def service(write, starter_encoder):
    nlp, _ = load_pipeline("starter", kb=write("places.csv", TABLE), inference=None, gpu_id=-1)
    with serving(app_of(nlp)) as (client, _):
        yield f"http://127.0.0.1:{client.port}/reconcile"


@pytest.fixture
def refine(tmp_path):
    if not (command := shutil.which("openrefine") or shutil.which("refine")):
        pytest.fail("This test needs OpenRefine on the PATH.")
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    options = ["-p", str(port), "-i", "127.0.0.1", "-d", tmp_path / "workspace", "-m", "512M"]
    environment = {**os.environ, "JAVA_OPTIONS": "-Drefine.headless=true", "HOME": str(tmp_path)}

    def is_listening():
        assert process.poll() is None
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    with subprocess.Popen([command, *options], env=environment, start_new_session=True) as process:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def choose_suggestion(page, box, typed, suggestion):
    box.press_sequentially(typed)
    page.locator(".fbs-item:visible", has_text=suggestion).first.click()


def test_a_column_with_a_type_a_property_and_a_preview(refine, service):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        token = page.request.get(f"{refine}/command/core/get-csrf-token").json()["token"]
        file = {"name": "rows.csv", "mimeType": "text/csv", "buffer": ROWS.encode()}
        project = page.request.post(
            f"{refine}/command/core/create-project-from-upload?csrf_token={token}",
            multipart={"project-file": file, "project-name": "rows"},
        )
        page.goto(project.url)
        page.locator("th", has_text="name").locator(".column-header-menu").click()
        page.locator(".menu-item", has_text="Reconcile").hover()
        page.locator(".menu-item", has_text="Start reconciling").click()
        page.get_by_role("button", name="Add standard service").click()
        page.locator(".input-container input").fill(service)
        page.get_by_role("button", name="Add service").click()

        page.locator("[name=include][columnname=country]").check()
        page.locator(".recon-dialog-service-opener").click()  # Its list covers the settings.
        choose_suggestion(page, page.locator("[bind=typeInput]"), "to", "town")
        choose_suggestion(page, page.locator("[name=property][columnname=country]"), "land", "land")
        page.locator("[bind=automatchCheck]").uncheck()
        page.get_by_role("button", name="Start reconciling").click()
        expect(page.locator(".data-table-recon-candidate").first).to_be_visible(timeout=60_000)

        rows = page.request.get(project.url.replace("/project?", "/command/core/get-rows?")).json()
        recons = [rows["pool"]["recons"][row["cells"][0]["r"]] for row in rows["rows"]]
        found = [[candidate["id"] for candidate in recon["c"]] for recon in recons]
        assert [ids[0] for ids in found] == ["towns#2 a&b+c", "towns#1", "towns#3"]
        assert not any("S1" in ids for ids in found)

        page.locator(".data-table-recon-topic").first.hover()
        preview = page.frame_locator("iframe:visible").locator("body")
        expect(preview).to_contain_text("Town in Canada", use_inner_text=True)
        expect(preview).not_to_contain_text("Norway", use_inner_text=True)

"""The status page and its previews."""

import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import distconv
from tests.service.serving import SMALL, TAPS, TOKEN, crawling

HOSTILE = """<img src=x onerror="document.title='pwned'">&amp;"""
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


def test_a_preview_shows_the_source_beside_the_result(server, client, here):
    np.save(here / "x.npy", SMALL)
    jobs = [
        client.submit(here / name, -np.ones((1, 1)), here / f"y-{name}") for name in ("absent.npy", "x.npy")
    ]
    jobs[1].wait(60)
    failed, done = (server.http.get(f"/v1/jobs/{job.id}/preview") for job in jobs)
    assert failed.status_code == 404
    pixels = np.asarray(Image.open(io.BytesIO(done.content)), float)[..., 0]
    assert np.corrcoef(pixels[:, :50].ravel(), SMALL.ravel())[0, 1] > 0.99
    assert np.corrcoef(pixels[:, -50:].ravel(), SMALL.ravel())[0, 1] < -0.99


def test_a_preview_of_a_match_in_colour(server, client, here):
    distconv.save(here / "x.png", x := np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype="u1"))
    job = client.submit(here / "x.png", x[:5, :6], here / "y.npy", "match")
    job.wait(60)
    assert server.http.get(f"/v1/jobs/{job.id}/preview").content.startswith(b"\x89PNG")


def test_a_replaced_target_has_no_preview(server, client, here):
    np.save(here / "x.npy", SMALL)
    job = client.submit(here / "x.npy", TAPS, here / "y.npy")
    job.wait(60)
    os.utime(here / "y.npy", (0, job.status()["ended"] + 60))
    assert "replaced" in server.http.get(f"/v1/jobs/{job.id}/preview").json()["message"]


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET.split())


def test_in_a_browser(server, client, here, browser):
    np.save(here / f"{HOSTILE}.npy", SMALL)
    client.add_kernel(HOSTILE, TAPS)
    done = client.submit(here / f"{HOSTILE}.npy", HOSTILE, here / "y.npy")
    failed = client.submit(here / f"absent {HOSTILE}.npy", "box:3", here / "z.npy")
    running = crawling(client, here)
    client.submit(here / "y.npy", TAPS, here / "later.npy").cancel()

    stranger = browser.new_page(http_credentials={"username": "", "password": "wrong"})
    assert stranger.goto(server.url).status == 401
    page = browser.new_page(http_credentials={"username": "", "password": TOKEN})
    page.goto(server.url)
    rows = {job: page.locator("#jobs tr", has_text=job.id) for job in (done, failed, running)}
    assert page.locator("#ranks tr").count() == 1 + 2
    assert running.id in page.locator("#jobs tr").nth(1).inner_text()
    assert HOSTILE in page.locator("#kernels").inner_text()
    assert [rows[job].inner_text().count(HOSTILE) for job in (done, failed)] == [2, 2]
    assert page.title() == "distconv" and page.locator("img[src=x]").count() == 0
    rows[done].locator("img").evaluate("picture => picture.decode()")
    assert page.locator("table").first.evaluate("t => getComputedStyle(t).borderCollapse") == "collapse"
    assert 0 < float(rows[running].locator("progress").get_attribute("value")) < 1

    running.cancel()
    rows[running].locator(".cancelled").wait_for()  # the page refreshes itself

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from support import INSTALLED

pytestmark = pytest.mark.slow
PASSWORD = secrets.token_hex(8)


@pytest.fixture
def superset(tmp_path):
    config = tmp_path / "config.py"
    guards = "TALISMAN_ENABLED = WTF_CSRF_ENABLED = False"
    config.write_text(f"SECRET_KEY = {secrets.token_hex(32)!r}\n{guards}\n")
    variables = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(config)}
    options = {"env": variables | {"PATH": os.environ["PATH"]}, "cwd": tmp_path}
    program = INSTALLED / "superset/bin/superset"
    names = ["--username=admin", "--firstname=A", "--lastname=A", "--email=admin@example.com"]
    admin = ["fab", "create-admin", *names, f"--password={PASSWORD}"]
    for step in [["db", "upgrade"], admin, ["init"]]:
        subprocess.run([program, *step], check=True, **options)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([program, "run", "-p", str(port), "--with-threads"], **options) as web:
        while web.poll() is None:
            with suppress(OSError), urlopen(f"{url}/health"):
                break
            time.sleep(0.5)
        yield url
        web.kill()


@pytest.fixture
def page(superset):
    with sync_playwright() as playwright:
        # Only Superset may be reached.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_loopback]
        )
        page = browser.new_page(base_url=superset, viewport={"width": 1400, "height": 800})
        page.request.post("/login/", form={"username": "admin", "password": PASSWORD})
        yield page


def choose(page, box, option):
    page.get_by_role("combobox", name=box).click()
    page.locator(".ant-select-dropdown:visible").get_by_text(option, exact=True).click()


def add_database(page, db):
    page.goto("/databaseview/list/")
    page.get_by_role("button", name="Database").last.click()
    page.get_by_role("dialog").get_by_text("PostgreSQL").first.click()
    for name, value in {
        "host": "127.0.0.1",
        "port": str(db.port),
        "database": db.name,
        "username": db.user,
        "password": db.password,
        "database_name": "Firesteel",
    }.items():
        page.get_by_role("dialog").locator(f"input[name={name}]").fill(value)
    page.get_by_text("STEP 2 OF 3").click()
    # The form ignores a click while it checks its fields.
    page.wait_for_timeout(3000)
    page.get_by_role("button", name="Connect", exact=True).click()
    page.get_by_role("button", name="Finish").click()


def test_superset_draws_a_chart_from_a_cached_table(page, firesteel, tmp_path):
    with psycopg.connect(firesteel.url, autocommit=True) as connection:
        connection.execute("CACHE TABLE sales.orders")
        add_database(page, firesteel)

        page.goto("/dataset/add/")
        choose(page, "Select database", "Firesteel")
        choose(page, "Select schema", "sales")
        choose(page, "Select table", "orders")
        expect(page.get_by_text("is_paid")).to_be_visible(timeout=30_000)
        page.get_by_role("button", name="Create and explore dataset").click()
        page.get_by_text("Line Chart", exact=True).first.click()
        page.get_by_role("button", name="Create new chart").click()

        page.get_by_text("Drop a column here or click").first.click()
        page.get_by_role("tab", name="Simple").click()
        page.locator(".ant-popover:visible").get_by_role("combobox").click()
        page.locator(".ant-select-dropdown:visible").get_by_text("placed").last.click()
        page.locator(".ant-popover:visible").get_by_role("button", name="Save").click()
        expect(page.locator(".ant-popover:visible")).to_have_count(0)
        page.get_by_text("Drop columns/metrics here or click").first.click()
        page.locator(".ant-popover:visible").get_by_role("tab", name="Custom SQL").click()
        page.locator(".ant-popover:visible .ace_content").click()
        page.keyboard.insert_text("sum(amount)")
        page.locator(".ant-popover:visible").get_by_role("button", name="Save").click()
        with page.expect_response("**/api/v1/chart/data*") as answer:
            page.get_by_role("button", name="Create chart").click()
        [result] = answer.value.json()["result"]
        daily = "SELECT sum(amount)::float8 FROM sales.orders GROUP BY placed::date ORDER BY 1"
        [hits] = connection.execute("SELECT hits FROM system.cache").fetchone()
        assert hits > 0
        drawn = sorted(point["sum(amount)"] for point in result["data"])
        assert drawn == [total for [total] in connection.execute(daily)]
        expect(page.locator(".chart-container canvas").first).to_be_visible(timeout=30_000)
        page.wait_for_timeout(2000)
        page.screenshot(path=os.environ.get("FIRESTEEL_SCREENSHOT", tmp_path / "chart.png"))

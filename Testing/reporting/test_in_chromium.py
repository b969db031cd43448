import re

import pytest
from Testing.reporting.browser import chromium, evaluated, needs_chromium

from guidedmorph.reporting.pair_page import render

pytestmark = needs_chromium

LOOK = """page => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    stretches: [...page.images].map(i => i.height - i.width * i.naturalHeight / i.naturalWidth),
    narrowest: Math.min(...[...page.images].map(i => i.width)),
    offsets: [...page.images].map(i => i.nextElementSibling.clientHeight - i.height),
    links: [...page.querySelectorAll('[src], [href]')].map(e => (e.src || e.href).slice(0, 5)),
    scripts: page.scripts.length,
    verdictBottom: page.querySelector('#verdict').getBoundingClientRect().bottom,
    text: page.body.innerText,
})"""


@pytest.fixture
def pages(two_visits, a_fusion, tmp_path):
    paths = [tmp_path / "visits.html", tmp_path / "fusion.html"]
    for path, case, lesions in zip(paths, (two_visits, a_fusion), (two_visits.lesions, {}), strict=True):
        path.write_text(render(case.result, case.fixed, case.moving, names=True, **lesions), "utf-8")
    return paths


def test_pages_load_whole_and_keep_true_proportions_in_wide_and_narrow_windows(pages, two_visits):
    looks = evaluated(pages, (340, 700, 1300), LOOK)
    for look in looks:
        assert look["overflow"] == look["scripts"] == 0 and set(look["links"]) == {"data:"}
        assert len(look["stretches"]) >= 24 and max(map(abs, look["stretches"] + look["offsets"])) < 1.5
        assert look["narrowest"] > 130 and look["verdictBottom"] < 500
    assert f"Lesion 1: {two_visits.name}" in looks[0]["text"]


@pytest.mark.slow
def test_a_page_prints_on_a_few_sheets_with_its_pictures_and_without_the_browsers_footer_of_its_path(pages, tmp_path):
    chromium(pages[0], f"--print-to-pdf={tmp_path / 'usual.pdf'}")
    chromium(pages[0], f"--print-to-pdf={tmp_path / 'bare.pdf'}", "--no-pdf-header-footer")
    printed = (tmp_path / "usual.pdf").read_bytes()
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed)) <= 4
    assert printed.count(b"/DCTDecode") >= 20
    assert len(printed) == (tmp_path / "bare.pdf").stat().st_size

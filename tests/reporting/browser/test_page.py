"""The report in headless Chromium, driven through its controls."""

import json

import pytest
from playwright.sync_api import expect

import detection_eval as de
from tests.conftest import SHAPES
from tests.reporting.pages import (
    CAREFUL,
    EAGER,
    SPECIAL_NAMES,
    create_coco_files,
    create_special_name_tables,
    parse_data,
)

SLIDER = ".toolbar [data-control=score]"


@pytest.fixture(scope="module")
def shapes_report():
    return de.report(SHAPES, [EAGER, CAREFUL])


def read_table(page, selector="#class-table :is(tbody, tfoot) tr"):
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return {name: cells for name, *cells in page.eval_on_selector_all(selector, read)}


def set_slider(page, report, score, slider=SLIDER):
    page.locator(slider).fill(
        str(parse_data(report.html)["detectors"][0]["sliderScores"].index(score))
    )


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


@pytest.mark.parametrize("protocol", ["voc2007", "coco"])
def test_displayed_numbers_equal_json_output(open_report, cli, protocol):
    def run_command(command, *arguments):
        return cli(command, SHAPES, EAGER, *arguments, "--protocol", protocol, "--json").json

    page = open_report(report := de.report(SHAPES, [EAGER, CAREFUL], protocol))
    result, summary = run_command("evaluate"), page.locator(".summary-card").first
    for key in ("metric", "scheme"):
        for element in summary.locator(f"[data-{key}]").all():
            value = result[f"{key}s"][element.get_attribute(f"data-{key}")]
            assert element.text_content() == f"{value:.4f}"
    expect(summary.locator("[data-metric=map]")).to_have_text(f"{result['map']:.4f}")
    costs = [
        [row[0], row[2]] for row in read_table(page, "[data-detector='0'] .costs tbody tr").values()
    ]
    types = list(run_command("errors")["types"].values())[:6]
    assert costs == [[f"{entry['count']:,}", f"{entry['cost']:.4f}"] for entry in types]
    expect(page.locator(".verdict")).to_contain_text(run_command("compare", CAREFUL)["verdict"])

    ap = {**result["ap"], "All classes": result["map"]}
    for score in (0, 0.37, 0.8):
        set_slider(page, report, score)
        expect(page.locator(".toolbar [data-output=score]")).to_have_text(str(score))
        points = run_command("thresholds", "--score", score)
        expected = {
            name: [
                f"{ap[name]:.4f}",
                *map(str, (point["tp"] + point["fn"], point["tp"], point["fp"], point["fn"])),
                *(f"{point[rate]:.3f}" for rate in ("precision", "recall", "f1")),
            ]
            for name, point in {**points["classes"], "All classes": points["overall"]}.items()
        }
        assert read_table(page) == expected
        assert get_texts(page, "#overall dd") == expected["All classes"][-3:]


def test_class_table_sorts_filters_and_selects_curves(open_report, shapes_report):
    page, ap = open_report(shapes_report), de.evaluate(SHAPES, EAGER).ap
    names = "#class-table tbody th"
    assert get_texts(page, names) == sorted(ap, key=ap.get, reverse=True)
    for order in (sorted(ap), sorted(ap, reverse=True)):
        page.get_by_role("button", name="Class").first.click()
        assert get_texts(page, names) == order
    for key in ["Tab"] * 9 + ["ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#curve-title")).to_have_text("square")
    page.fill("#class-search", "TRI")
    assert get_texts(page, names) == ["triangle"]
    page.click(names)
    expect(page.locator("#curve-title")).to_have_text("triangle")
    expect(page.locator("#pr-chart")).to_contain_text(f"eager, AP {ap['triangle']:.4f}")
    expect(page.locator("#pr-chart .line")).to_have_count(2)
    page.select_option(".toolbar [data-control=detector]", label="careful")
    assert read_table(page)["triangle"][0] == f"{de.evaluate(SHAPES, CAREFUL).ap['triangle']:.4f}"
    expect(page.locator("[data-detector='1']")).to_be_visible()


def expand_gallery(page):
    while page.is_visible("#more-images"):
        page.click("#more-images")


def test_slider_updates_overlays(open_report, shapes_report):
    page = open_report(shapes_report)
    expand_gallery(page)
    for score in (0.1, 0.6, 1):
        set_slider(page, shapes_report, score)
        counts = [page.locator(f"#gallery path.{key}").count() for key in ("tp", "fp", "fn")]
        assert counts == [*de.thresholds(SHAPES, EAGER, score=score).overall[4:]]
    page.uncheck("#images [data-layer=fn]")
    expect(page.locator("#gallery path.fn")).to_have_count(0)


def test_gallery_filters_by_error_type_and_class(open_report, shapes_report):
    page, rows = open_report(shapes_report), de.errors(SHAPES, EAGER).to_arrow().to_pylist()
    set_slider(page, shapes_report, 0)
    error_rows = [row for row in rows if row["outcome"] == "FP" and row["error"] == "localisation"]
    page.click("[data-detector='0'] [data-error=localisation] a")
    for name in ("All classes", "circle"):
        page.select_option("#image-class", label=name)
        expand_gallery(page)
        expected = [row["image"] for row in error_rows if name in ("All classes", row["class"])]
        assert set(get_texts(page, "#gallery b")) == set(expected) != set()
        expect(page.locator("#gallery path.fp:not(.dimmed)")).to_have_count(len(expected))


def test_keyboard_moves_slider_and_opens_viewer(open_report, shapes_report):
    page, worst = open_report(shapes_report), de.errors(SHAPES, EAGER).worst_images[0]
    page.focus(SLIDER)
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(page.locator(SLIDER)).to_have_attribute("aria-valuetext", "0.01")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # Back to the best F1.
    first = page.locator("#gallery button").first
    first.press("Enter")
    expect(page.locator("#viewer-name")).to_have_text(worst.image)
    expect(page.locator("#viewer-counts")).to_have_text(
        f"{worst.tp} TP {worst.fp} FP {worst.fn} FN"
    )
    expect(page.locator("#viewer-overlays .fp")).to_have_count(worst.fp)
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 160)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-name")).to_have_text(get_texts(page, "#gallery b")[1])
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(first).to_be_focused()


@pytest.mark.parametrize(
    ("theme", "background"), [("light", "246, 247, 249"), ("dark", "17, 20, 24")]
)
def test_names_are_escaped_and_fit_mobile_viewport(open_report, theme, background):
    ground_truth, detections = create_special_name_tables()
    report = de.report(
        ground_truth, dict.fromkeys(SPECIAL_NAMES[:2], detections), title=SPECIAL_NAMES[0]
    )
    page = open_report(report, viewport={"width": 360, "height": 740}, color_scheme=theme)
    assert page.title() == SPECIAL_NAMES[0]
    assert get_texts(page, ".summary-card h2") == [*SPECIAL_NAMES[:2]]
    for selector in ("#class-table tbody th", "#gallery b", ".comparison tbody th"):
        assert sorted(get_texts(page, selector)) == sorted(SPECIAL_NAMES)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", f"rgb({background})")
    page.locator("#gallery button", has_text="</script>").click()
    assert SPECIAL_NAMES[0] in get_texts(page, "#viewer .label")
    expect(page.locator("img")).to_have_count(0)


def test_mask_contours_replace_boxes(open_report):
    labels, detections = map(json.loads, create_coco_files(["a.png"], (100, 100)).values())
    for shape in (labels["annotations"][0], detections[0]):
        shape["segmentation"] = [[10, 10, 30, 10, 10, 30]]
    page = open_report(de.report(labels, detections, geometry="mask"))
    contains_point = "(path, x) => path.isPointInFill(new DOMPoint(x, x))"
    path = page.locator("#gallery path.tp")
    assert [path.evaluate(contains_point, x) for x in (50, 150, 280)] == [False, True, False]


@pytest.mark.parametrize(("objects", "gallery"), [(0, 5), (1, 0)])
def test_page_renders_with_empty_gallery(open_report, objects, gallery):
    ground_truth, detections = create_special_name_tables()
    page = open_report(
        de.report(ground_truth.take(range(objects)), detections.take([]), gallery=gallery)
    )
    assert read_table(page)["All classes"][1:5] == [str(objects), "0", "0", str(objects)]
    expect(page.locator("#images")).to_be_hidden()

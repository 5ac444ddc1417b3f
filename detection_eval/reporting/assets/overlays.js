// The boxes, shapes and labels over one image, at the selected score threshold.
const [IGNORED, FALSE_POSITIVE, TRUE_POSITIVE] = [-1, 0, 1];
const DETECTION_LAYERS = { [IGNORED]: "ignored", [FALSE_POSITIVE]: "fp", [TRUE_POSITIVE]: "tp" };
const LAYER_ORDER = ["ignored", "matched", "tp", "fn", "fp"];
const MAX_LABELS = 24;
// A label further right than this ratio of the image's width is right-aligned, so that it fits.
const MAX_LEFT_ALIGNED_RATIO = 0.8;

function decodeOverlay(geometry, assignment, isObject) {
  const [classIndex, left, top, right, bottom, path] = geometry;
  const [outcome, errorIndex, sliderCutoff, score, iou, matchedClass] = assignment;
  const isRetained = getSliderIndex() < sliderCutoff;
  let [layer, errorType] = [DETECTION_LAYERS[outcome], data.errorTypes[errorIndex]];
  if (isObject && outcome !== IGNORED) {
    layer = outcome === TRUE_POSITIVE && isRetained ? "matched" : "fn";
    if (outcome === TRUE_POSITIVE && !isRetained) errorType = "low score";
  }
  const matchesClass = state.imageClass === null || classIndex === state.imageClass;
  const matchesError = !state.imageError || [layer, errorType].includes(state.imageError);
  return {
    classIndex, left, top, right, bottom, path, layer, errorType, score, iou, matchedClass, isObject,
    isError: layer === "fp" || layer === "fn",
    isPresent: isObject || isRetained,
    matchesFilters: matchesClass && matchesError,
  };
}

function getOverlays(image) {
  const result = image.results[state.detectorIndex];
  return [
    ...image.objects.map((geometry, index) => decodeOverlay(geometry, result.objectOutcomes[index], true)),
    ...result.detections.map((geometry, index) => decodeOverlay(geometry, result.detectionOutcomes[index], false)),
  ].filter((overlay) => overlay.isPresent);
}

const getZIndex = (overlay) => LAYER_ORDER.indexOf(overlay.layer) + (overlay.matchesFilters ? LAYER_ORDER.length : 0);

function getVisibleOverlays(image) {
  return getOverlays(image).filter((overlay) => state.layers[overlay.layer]).sort((a, b) => getZIndex(a) - getZIndex(b));
}

const formatLabel = ({ classIndex, isObject, score }) => data.classes[classIndex] + (isObject ? "" : ` ${formatDecimal(score)}`);

function describeOutcome({ layer, errorType, score, iou, matchedClass, classIndex }) {
  if (layer === "ignored" && matchedClass < 0 && iou !== null) return `Ignored · ${Math.round(100 * iou)}% in an ignore region`;
  const otherClass = matchedClass >= 0 && matchedClass !== classIndex ? data.classes[matchedClass] : null;
  const description = {
    tp: "True positive",
    matched: "Matched object",
    ignored: "Ignored",
    fp: `False positive: ${errorType}${otherClass === null ? "" : `, on ${otherClass}`}`,
    fn: {
      "low score": `False negative: detected at score ${formatDecimal(score)}`,
      class: `False negative: classified as ${otherClass}`,
      localisation: "False negative: localisation",
    }[errorType] ?? "False negative",
  }[layer];
  return iou === null ? description : `${description} · IoU\u00a0${formatDecimal(iou, 2)}`;
}

// Keypoints are drawn with their box. A polygon replaces its box.
function createPaths(overlay) {
  const { left, top, right, bottom, path } = overlay;
  const className = `${overlay.layer}${overlay.matchesFilters ? "" : " dimmed"}`;
  const isKeypoints = path?.endsWith("h0");
  const d = path && !isKeypoints ? path : `M${left} ${top}H${right}V${bottom}H${left}z`;
  overlay.element = createSvg("path", { class: className, d });
  return isKeypoints ? [overlay.element, createSvg("path", { class: `${className} keypoints`, d: path })] : [overlay.element];
}

// A detection's label is above its box and an object's is below, so that neither covers the box.
function createLabel(overlay, [width, height]) {
  const toPercent = (value, total) => `${Math.max((100 * value) / total, 0)}%`;
  const isLeftAligned = overlay.left < MAX_LEFT_ALIGNED_RATIO * width;
  const horizontal = isLeftAligned ? `left:${toPercent(overlay.left, width)}` : `right:${toPercent(width - overlay.right, width)}`;
  const [property, offset] = overlay.isObject ? ["top", overlay.bottom] : ["bottom", height - overlay.top];
  const vertical = `${property}:min(${toPercent(offset, height)}, 100% - 1rem)`;
  overlay.label = createHtml("span", { class: `label ${overlay.layer}`, style: `${horizontal};${vertical}` }, formatLabel(overlay));
  return overlay.label;
}

// Hide each label that overlaps an earlier one.
function hideOverlappingLabels(overlays) {
  const visibleBounds = [];
  const intersects = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const [overlay, bounds] of overlays.map((overlay) => [overlay, overlay.label.getBoundingClientRect()])) {
    const isHidden = !overlay.matchesFilters || visibleBounds.length >= MAX_LABELS || visibleBounds.some((other) => intersects(bounds, other));
    if (isHidden) overlay.label.classList.add("occluded");
    else visibleBounds.push(bounds);
  }
}

function createImageView(image) {
  const [width, height] = image.size;
  const svg = createSvg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
  const thumbnail = image.thumbnail ? [createHtml("img", { src: image.thumbnail, alt: "" })] : [];
  const viewport = createHtml("span", { class: "viewport", style: `--aspect-ratio:${width / height}` }, ...thumbnail, svg);
  const regions = image.ignoreRegions.map((d) => createSvg("path", { class: "ignored region", d }));
  const drawOverlays = (overlays) => svg.replaceChildren(...(state.layers.ignored ? regions : []), ...overlays.flatMap(createPaths));
  return { container: createHtml("span", { class: "image-container" }, viewport), viewport, drawOverlays };
}

function createCounts(image) {
  const result = image.results[state.detectorIndex];
  const { tp, fp, fn } = getOperatingPoint(result);
  const texts = [`${formatInteger(tp)} TP`, `${formatInteger(fp)} FP`, `${formatInteger(fn)} FN`];
  if (getSliderIndex() < result.minCompleteIndex) texts.push("(not all drawn)");
  return createHtml("span", { class: "counts" }, ...texts.map((text) => createHtml("span", {}, `${text} `)));
}

// The image gallery, its filters and the single-image viewer.
const PAGE_SIZE = 12;
const cards = new Map();
const viewer = $("#viewer");
let filteredImages = [];

function renderCard(image) {
  if (!cards.has(image)) {
    const { container, drawOverlays } = createImageView(image);
    const caption = createHtml("span", { class: "caption" }, createHtml("b", {}, image.name), createCounts(image));
    const button = createHtml("button", { type: "button", class: "card flush" }, container, caption);
    button.addEventListener("click", () => updateState({ openImage: image }));
    cards.set(image, { item: createHtml("li", {}, button), drawOverlays, caption });
  }
  const { item, drawOverlays, caption } = cards.get(image);
  drawOverlays(getVisibleOverlays(image));
  caption.lastChild.replaceWith(createCounts(image));
  return item;
}

// Return the images that match the filters, by descending error count.
function filterImages() {
  const hasFilter = state.imageClass !== null || state.imageError;
  const entries = data.images.flatMap((image) => {
    const { fp, fn } = getOperatingPoint(image.results[state.detectorIndex]);
    if (!hasFilter) return { image, errorCount: fp + fn };
    const overlays = getOverlays(image).filter((overlay) => overlay.matchesFilters);
    return overlays.length ? { image, errorCount: overlays.filter((overlay) => overlay.isError).length } : [];
  });
  return entries.sort((a, b) => b.errorCount - a.errorCount).map(({ image }) => image);
}

renderers.push(function renderGallery() {
  if (state.openImage) return; // Keep the order stable while the viewer navigates through it.
  filteredImages = filterImages();
  const visibleImages = filteredImages.slice(0, PAGE_SIZE * state.pageCount);
  replaceChildrenIfChanged($("#gallery"), visibleImages.map(renderCard));
  $("#image-count").textContent = filteredImages.length
    ? `${visibleImages.length} of ${filteredImages.length} shown`
    : "No image in this report matches the filters at this score.";
  $("#more-images").hidden = visibleImages.length === filteredImages.length;
  $("#image-class").value = state.imageClass ?? "";
  $("#image-error").value = state.imageError;
});

function createOverlayItem(overlay) {
  const text = createHtml("span", {}, formatLabel(overlay), createHtml("small", {}, describeOutcome(overlay)));
  const item = createHtml("li", {}, createHtml("i", { class: `layer-swatch ${overlay.layer}` }), text);
  const setHighlight = (isOn) => [overlay.element, overlay.label].forEach((element) => element.classList.toggle("highlighted", isOn));
  item.addEventListener("pointerenter", () => setHighlight(true));
  item.addEventListener("pointerleave", () => setHighlight(false));
  return item;
}

renderers.push(function renderViewer() {
  const image = state.openImage;
  if (!image) return;
  const overlays = getVisibleOverlays(image);
  const { container, viewport, drawOverlays } = createImageView(image);
  drawOverlays(overlays);
  viewport.append(...overlays.map((overlay) => createLabel(overlay, image.size)));
  $("#viewer-name").textContent = image.name;
  $("#viewer-image").replaceChildren(container);
  $("#viewer-counts").replaceChildren(createCounts(image));
  overlays.sort((a, b) => getZIndex(b) - getZIndex(a));
  $("#viewer-overlays").replaceChildren(...overlays.map(createOverlayItem));
  if (!viewer.open) viewer.showModal();
  hideOverlappingLabels(overlays);
});

function navigateViewer(offset) {
  if (!filteredImages.length) return;
  updateState({ openImage: filteredImages.at((filteredImages.indexOf(state.openImage) + offset) % filteredImages.length) });
}

$("#previous").addEventListener("click", () => navigateViewer(-1));
$("#next").addEventListener("click", () => navigateViewer(1));
$("#close").addEventListener("click", () => viewer.close());
viewer.addEventListener("close", () => updateState({ openImage: null }));
viewer.addEventListener("keydown", ({ key, target }) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (offset && !target.matches("[type=range], select")) navigateViewer(offset);
});

const setFilters = (changes) => updateState({ ...changes, pageCount: 1 });
const evaluatedClasses = new Set(data.detectors.flatMap((detector) => detector.classes.map((row) => row.classIndex)));
$("#image-class").append(
  new Option("All classes", ""),
  ...[...evaluatedClasses]
    .sort((a, b) => compareNames(data.classes[a], data.classes[b]))
    .map((classIndex) => new Option(data.classes[classIndex], classIndex)),
);
$("#image-class").addEventListener("change", ({ target }) => setFilters({ imageClass: target.value ? Number(target.value) : null }));
$("#image-error").addEventListener("change", ({ target }) => setFilters({ imageError: target.value }));
$("#more-images").addEventListener("click", () => updateState({ pageCount: state.pageCount + 2 }));
$("#curve-images")?.addEventListener("click", () => setFilters({ imageClass: state.curveClass, imageError: "" }));
for (const link of $$("[data-error] a")) {
  link.addEventListener("click", () => setFilters({ imageClass: null, imageError: link.closest("tr").dataset.error }));
}
for (const button of $$("[data-image]")) {
  const openImage = data.images.find((image) => image.index === Number(button.dataset.image));
  button.addEventListener("click", () => updateState({ openImage }));
}

// The detector, score and layer controls. The page and the image viewer each have a copy.
function bindControls(selector, event, getChanges) {
  for (const control of $$(selector)) control.addEventListener(event, () => updateState(getChanges(control)));
}
const createSliderChange = (index) => ({ sliderIndices: state.sliderIndices.with(state.detectorIndex, index) });
const getBestF1Index = () => getDetector().sliderScores.indexOf(getDetector().overall.best?.[0]);

bindControls("[data-control=detector]", "change", ({ value }) => ({ detectorIndex: Number(value) }));
bindControls("[data-control=score]", "input", ({ value }) => createSliderChange(Number(value)));
bindControls("[data-control=best]", "click", () => createSliderChange(getBestF1Index()));
bindControls("[data-layer]", "change", ({ dataset, checked }) => ({ layers: { ...state.layers, [dataset.layer]: checked } }));

renderers.push(function renderControls() {
  const { sliderScores, overall } = getDetector();
  const threshold = sliderScores[getSliderIndex()];
  for (const select of $$("[data-control=detector]")) select.value = state.detectorIndex;
  for (const slider of $$("[data-control=score]")) {
    populateElement(slider, { max: sliderScores.length - 1, "aria-valuetext": threshold }).value = getSliderIndex();
  }
  for (const button of $$("[data-control=best]")) button.disabled = getBestF1Index() < 0;
  for (const output of $$("[data-output=score]")) output.textContent = threshold;
  for (const checkbox of $$("[data-layer]")) checkbox.checked = state.layers[checkbox.dataset.layer];
  for (const panel of $$("[data-detector]")) panel.hidden = Number(panel.dataset.detector) !== state.detectorIndex;
  const point = getOperatingPoint(overall);
  for (const metric of ["precision", "recall", "f1"]) $(`#${metric}`).textContent = formatDecimal(point[metric]);
});

updateState();

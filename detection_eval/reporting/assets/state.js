// The report's data, the UI state and shared helpers. Python computes every displayed number.
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse($("#data").textContent);

const state = {
  detectorIndex: 0,
  sliderIndices: data.detectors.map((detector) => detector.initialSliderIndex), // One per detector.
  curveClass: null, // A class index, or null for all classes.
  sort: { column: 1, descending: true },
  search: "",
  imageClass: null,
  imageError: "",
  layers: { tp: true, fp: true, fn: true, matched: false, ignored: true },
  pageCount: 1,
  openImage: null,
};
const renderers = [];

function updateState(changes = {}) {
  Object.assign(state, changes);
  for (const render of renderers) render();
}

const getDetector = () => data.detectors[state.detectorIndex];
const getSliderIndex = () => state.sliderIndices[state.detectorIndex];

// Operating points are run-length encoded: each applies up to the next one's slider index.
function getOperatingPoint({ operatingPoints }, sliderIndex = getSliderIndex()) {
  const [, tp, fp, fn, precision, recall, f1] = operatingPoints.findLast(([start]) => start <= sliderIndex);
  return { tp, fp, fn, precision, recall, f1 };
}

const formatDecimal = (value, digits = 3) => (value === null ? "–" : value.toFixed(digits));
const formatInteger = new Intl.NumberFormat("en-US").format;

// Strings become text nodes, so user text is never parsed as markup.
function populateElement(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const createHtml = (tag, ...content) => populateElement(document.createElement(tag), ...content);
const createSvg = (tag, ...content) => populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), ...content);

// Reinserting an element would remove its keyboard focus.
function replaceChildrenIfChanged(parent, children) {
  const isUnchanged = children.length === parent.children.length && children.every((child, index) => child === parent.children[index]);
  if (!isUnchanged) parent.replaceChildren(...children);
}

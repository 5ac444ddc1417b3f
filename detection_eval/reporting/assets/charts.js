// The precision-recall chart and the score chart of the selected class.
const PLOT_AREA = { left: 40, right: 334, top: 8, bottom: 176 };
const UNIT_TICKS = [0, 0.2, 0.4, 0.6, 0.8, 1];
const COLOR_COUNT = 6;

function drawChart(figure, { xTitle, yTitle, xTicks, xMin = 0, xMax = 1, series, cursor }) {
  const { left, right, top, bottom } = PLOT_AREA;
  const scaleX = (value) => left + ((value - xMin) / (xMax - xMin)) * (right - left);
  const scaleY = (value) => bottom - value * (bottom - top);
  const createPath = (className, d) => createSvg("path", { class: className, d });
  const createText = (text, position, anchor = "middle") => createSvg("text", { ...position, "text-anchor": anchor }, text);
  const createVerticalLine = (className, value) => createPath(className, `M${scaleX(value)} ${top}V${bottom}`);
  const elements = [
    ...UNIT_TICKS.flatMap((value) => [
      createPath("grid", `M${left} ${scaleY(value)}H${right}`),
      createText(`${value}`, { x: left - 6, y: scaleY(value) + 4 }, "end"),
    ]),
    ...xTicks.flatMap((value) => [createVerticalLine("grid", value), createText(`${value}`, { x: scaleX(value), y: bottom + 14 })]),
    createText(xTitle, { x: (left + right) / 2, y: bottom + 29 }),
    createText(yTitle, { transform: `translate(9 ${scaleY(0.5)}) rotate(-90)` }),
  ];
  if (cursor !== undefined) elements.push(createVerticalLine("cursor", cursor));
  for (const { points, colorIndex, isFilled } of series.filter(({ points }) => points.length)) {
    const d = `M${points.map(([x, y]) => `${scaleX(x).toFixed(1)} ${scaleY(y).toFixed(1)}`).join("L")}`;
    if (isFilled) elements.push(createPath(`area series-${colorIndex}`, `${d}V${bottom}H${left}z`));
    elements.push(createPath(`line series-${colorIndex}`, d));
  }
  for (const { marker: [x, y], colorIndex } of series.filter(({ marker }) => !marker.includes(null))) {
    elements.push(createSvg("circle", { class: `marker series-${colorIndex}`, cx: scaleX(x), cy: scaleY(y), r: 4.5 }));
  }
  const legend = series.map(({ name, colorIndex }) => createHtml("span", {}, createHtml("i", { class: `swatch series-${colorIndex}` }), name));
  figure.replaceChildren(
    createSvg("svg", { viewBox: "0 0 340 210", role: "img", "aria-label": `${yTitle} against ${xTitle}` }, ...elements),
    createHtml("figcaption", {}, ...legend),
  );
}

function getSelectedRow(detector) {
  return state.curveClass === null ? detector.overall : detector.classes.find((row) => row.classIndex === state.curveClass);
}

function drawPrecisionRecallChart() {
  const series = data.detectors.flatMap((detector, detectorIndex) => {
    const row = getSelectedRow(detector);
    if (!row) return [];
    const { recall, precision } = getOperatingPoint(row, state.sliderIndices[detectorIndex]);
    return {
      name: row.classIndex === null ? detector.name : `${detector.name}, AP ${formatDecimal(row.ap, 4)}`,
      colorIndex: detectorIndex % COLOR_COUNT,
      isFilled: detectorIndex === state.detectorIndex,
      // `curve` interleaves recall and precision, in thousandths.
      points: row.curve.flatMap((value, index) => (index % 2 ? [] : [[value / 1000, row.curve[index + 1] / 1000]])),
      marker: [recall, precision],
    };
  });
  drawChart($("#pr-chart"), { xTitle: "Recall", yTitle: "Precision", xTicks: UNIT_TICKS, series });
}

function drawScoreChart(row) {
  const { sliderScores, ticks } = getDetector();
  const operatingPoints = sliderScores.map((_, index) => getOperatingPoint(row, index));
  const [threshold, current] = [sliderScores[getSliderIndex()], operatingPoints[getSliderIndex()]];
  const series = Object.entries({ f1: "F1", precision: "Precision", recall: "Recall" }).map(([metric, name], colorIndex) => ({
    name: `${name} ${formatDecimal(current[metric])}`,
    colorIndex,
    points: sliderScores.map((score, index) => [score, operatingPoints[index][metric]]).filter(([, value]) => value !== null),
    marker: [threshold, current[metric]],
  }));
  const xAxis = { xTitle: "Score threshold", xTicks: ticks, xMin: sliderScores[0], xMax: sliderScores.at(-1) };
  drawChart($("#score-chart"), { ...xAxis, yTitle: "Rate", cursor: threshold, series });
}

renderers.push(function renderCharts() {
  const row = getSelectedRow(getDetector()) ?? getDetector().overall;
  state.curveClass = row.classIndex;
  $("#curve-title").textContent = row.classIndex === null ? "All classes, micro-averaged" : data.classes[row.classIndex];
  $("#curve-note").textContent = row.best
    ? `Best F1 ${formatDecimal(row.best[1])}, at score ${row.best[0]}.`
    : row.objectCount ? "No true positives at any score." : "No ground-truth objects.";
  drawPrecisionRecallChart();
  drawScoreChart(row);
});

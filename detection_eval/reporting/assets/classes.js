// The class table. Row elements are cached and updated, which preserves keyboard focus.
const rowElements = new Map();
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
const COLUMN_FORMATTERS = [(ap) => formatDecimal(ap, 4), ...Array(4).fill(formatInteger), ...Array(3).fill(formatDecimal)];

function computeRowValues(row) {
  const { tp, fp, fn, precision, recall, f1 } = getOperatingPoint(row);
  const name = row.classIndex === null ? "All classes" : data.classes[row.classIndex];
  return { classIndex: row.classIndex, values: [name, row.ap, row.objectCount, tp, fp, fn, precision, recall, f1] };
}

function renderRow({ classIndex, values: [name, ...numbers] }) {
  if (!rowElements.has(classIndex)) {
    const header = createHtml("th", { scope: "row" }, createHtml("button", { type: "button" }, name));
    const element = createHtml("tr", {}, header, ...numbers.map(() => createHtml("td", {}, "")));
    element.addEventListener("click", () => {
      updateState({ curveClass: classIndex });
      $("#curves").scrollIntoView({ block: "nearest" });
    });
    rowElements.set(classIndex, element);
  }
  const row = rowElements.get(classIndex);
  numbers.forEach((value, index) => {
    const [textNode, text] = [row.cells[index + 1].firstChild, COLUMN_FORMATTERS[index](value)];
    if (textNode.data !== text) textNode.data = text;
  });
  row.cells[1].style.setProperty("--value", numbers[0] ?? 0);
  row.classList.toggle("selected", classIndex === state.curveClass);
  return row;
}

// Null values sort last in both directions.
function compareRows({ values: left }, { values: right }) {
  const { column, descending } = state.sort;
  const [a, b] = [left[column], right[column]];
  if (a === null || b === null) return (a === null) - (b === null);
  return (column ? a - b : compareNames(a, b)) * (descending ? -1 : 1);
}

renderers.push(function renderClassTable() {
  const { classes, overall } = getDetector();
  const search = state.search.trim().toLowerCase();
  const rows = classes.map(computeRowValues).filter(({ values }) => values[0].toLowerCase().includes(search));
  replaceChildrenIfChanged($("#class-table tbody"), rows.sort(compareRows).map(renderRow));
  // Roving tabindex: Tab reaches one row, and the arrow keys move between rows.
  const focusableRow = rows.find(({ classIndex }) => classIndex === state.curveClass) ?? rows[0];
  for (const row of rows) rowElements.get(row.classIndex).querySelector("button").tabIndex = row === focusableRow ? 0 : -1;
  replaceChildrenIfChanged($("#class-table tfoot"), [renderRow(computeRowValues(overall))]);
  $("#class-count").textContent = `${formatInteger(rows.length)} of ${formatInteger(classes.length)}`;
  $$("#class-table thead th").forEach((header, column) => {
    if (column !== state.sort.column) header.removeAttribute("aria-sort");
    else header.setAttribute("aria-sort", state.sort.descending ? "descending" : "ascending");
  });
});

$$("#class-table thead button").forEach((button, column) =>
  button.addEventListener("click", () => {
    const descending = column === state.sort.column ? !state.sort.descending : column > 0;
    updateState({ sort: { column, descending } });
  }),
);
$("#class-table tbody").addEventListener("keydown", (event) => {
  const sibling = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
  if (!sibling) return;
  event.preventDefault();
  event.target.closest("tr")[sibling]?.querySelector("button").focus();
});
$("#class-search").addEventListener("input", ({ target }) => updateState({ search: target.value }));

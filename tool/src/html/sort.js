// Sorts a table by the column whose heading is pressed. A cell with no figure comes last either way.

/**
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sort(table, heading) {
  const isNumeric = heading.classList.contains("n");
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  const sign = isDescending ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });
  /** @type {(a: HTMLElement, b: HTMLElement) => number} */
  const compare = (a, b) => {
    if (!isNumeric) return sign * collator.compare(a.textContent, b.textContent);
    const [x, y] = [a.dataset.value, b.dataset.value];
    return x && y ? sign * (Number(x) - Number(y)) : Number(!x) - Number(!y);
  };
  const [body, column] = [table.tBodies[0], heading.cellIndex];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  for (const other of table.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = isDescending ? "descending" : "ascending";
}

for (const table of document.querySelectorAll("table")) {
  if (!table.classList.contains("sortable")) continue;
  for (const heading of table.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sort(table, heading));
    heading.append(button);
  }
}

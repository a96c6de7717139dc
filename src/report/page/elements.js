// The page's building blocks. Text enters the document only as text nodes, so a name is never read as markup.

const ROWS_AT_FIRST = 300;
const ROWS_WORTH_A_FILTER = 30;

/** Children may be nested lists. Those that are null, undefined or false are left out. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const quiet = (text) => text && element("p", { class: "quiet" }, text);
const card = (title, caption, ...content) => element("section", {}, element("h2", {}, title), quiet(caption) || null, content);
const pair = (...cards) => element("div", { class: "pair" }, cards);
const notes = (title, lines) =>
  lines.length > 0 && card(title, null, element("ul", {}, lines.map((line) => element("li", {}, line))));

const tiles = (...items) => element("div", { class: "tiles" }, items);
const tile = (label, value, detail, tone) =>
  element("div", { class: "tile" }, quiet(label), element("strong", { class: tone }, value), quiet(detail) || null);

/** Takes [term, text] pairs, and leaves out those without text. */
const facts = (entries) =>
  element("dl", {}, entries.filter(([, text]) => text).map(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]));

// A column has a title, the value that it sorts by, and the text that it shows for that value.
const textColumn = (title, value, more) => ({ title, value, show: String, ...more });
const numberColumn = (title, value, show, more) => ({ title, value, show, numeric: true, ...more });

function cell(column, row, largest) {
  const value = column.value(row);
  const text = value == null ? "" : column.show(value, row);
  const classes = [column.numeric && "number", column.bar && "bar", column.prose && "prose", column.tone?.(row)];
  return element("td", {
    class: classes.filter(Boolean).join(" "),
    title: column.hint?.(row) ?? (column.numeric ? null : text),
    style: column.bar ? `--part: ${(100 * (value ?? 0)) / (largest || 1)}%` : null,
  }, column.color && swatch(column.color(row)), text);
}

/** Missing values come last in either direction. */
function compareBy(column, direction) {
  const order = new Intl.Collator(undefined, { numeric: true });
  return (first, second) => {
    const a = column.value(first), b = column.value(second);
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (column.numeric ? a - b : order.compare(a, b));
  };
}

/** A table that sorts by any column, and filters by its text columns. Columns with nothing in them are left out. */
function table(allColumns, allRows) {
  const columns = allColumns.filter((column) => allRows.some((row) => (column.value(row) ?? "") !== ""));
  const largest = columns.map((column) => (column.bar ? extent(allRows.map(column.value))[1] : null));
  const rows = [...allRows];
  let limit = ROWS_AT_FIRST;

  const body = element("tbody");
  const filter = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" });
  const more = element("button", { class: "more" });
  const matches = (row) =>
    columns.some((column) => !column.numeric &&
      `${column.value(row) ?? ""} ${column.hint?.(row) ?? ""}`.toLowerCase().includes(filter.value.toLowerCase()));

  function draw() {
    const found = filter.value ? rows.filter(matches) : rows;
    body.replaceChildren();
    fill(body, {}, found.slice(0, limit).map((row) => element("tr", {}, columns.map((column, i) => cell(column, row, largest[i])))));
    more.hidden = found.length <= limit;
    more.textContent = `Show all ${found.length} rows`;
  }

  const headers = columns.map((column) => {
    const header = element("th", { class: column.numeric ? "number" : null, scope: "col" }, element("button", {}, column.title));
    header.onclick = () => {
      const current = header.getAttribute("aria-sort");
      const descending = current ? current === "ascending" : column.numeric;
      for (const other of headers) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      rows.sort(compareBy(column, descending ? -1 : 1));
      draw();
    };
    return header;
  });
  filter.oninput = draw;
  more.onclick = () => {
    limit = Infinity;
    draw();
  };
  draw();
  return element("div", {},
    rows.length > ROWS_WORTH_A_FILTER && filter,
    element("div", { class: "scroll" }, element("table", {}, element("thead", {}, element("tr", {}, headers)), body)),
    more);
}

/** The columns for rows that have a name and a time `before` and `after`. */
function changeColumns(title, before, after) {
  const growth = (row) => (after(row) ?? 0) - (before(row) ?? 0);
  const tone = (row) => (growth(row) > 0 ? "bad" : "good");
  return [
    textColumn(title, (row) => row.name),
    numberColumn("Baseline", before, seconds),
    numberColumn("Now", after, seconds),
    numberColumn("Change", growth, (value) => (value < 0 ? "−" : "+") + seconds(Math.abs(value)), { tone }),
    numberColumn("Ratio", (row) => (before(row) && after(row) != null ? after(row) / before(row) : null), change, { tone }),
  ];
}

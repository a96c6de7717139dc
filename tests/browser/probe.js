// Appended to a page: uses it as a reader would, and leaves what it saw in the element #seen.

const texts = (root, selector) => [...root.querySelectorAll(selector)].map((node) => node.textContent);
const rowsOf = (section) => [...section.querySelectorAll("tbody tr")].map((row) => texts(row, "td"));

function look(section) {
  const seen = {
    text: section.textContent,
    columns: texts(section, "th"),
    rows: rowsOf(section),
    tooltips: texts(section, "svg title"),
    sorted: {},
  };
  for (const button of section.querySelectorAll("th button")) {
    seen.sorted[button.textContent] = [0, 1].map(() => {
      button.click();
      return rowsOf(section).map((row) => row[0]);
    });
  }
  const filter = section.querySelector("input");
  if (filter) {
    filter.value = "卷积";
    filter.dispatchEvent(new Event("input"));
    seen.filtered = rowsOf(section).map((row) => row[0]);
  }
  return seen;
}

const seen = {
  finished: document.querySelector("footer") != null,
  tags: [...new Set([...document.querySelectorAll("main *")].map((node) => node.localName))],
  markup: document.querySelector("main").innerHTML,
  requests: performance.getEntriesByType("resource").map((entry) => entry.name),
  overflows: document.documentElement.scrollWidth > innerWidth,
  tiles: Object.fromEntries([...document.querySelectorAll(".tile")].map((node) => texts(node, "p, strong"))),
  cards: Object.fromEntries([...document.querySelectorAll("section")].map((node) => [texts(node, "h2")[0], look(node)])),
};
document.body.append(Object.assign(document.createElement("output"), { id: "seen", textContent: JSON.stringify(seen) }));

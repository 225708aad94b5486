// Sorts and filters the table of trials, and tells which trial a mark in a plot stands for.

// Numbers come first, then text, then empty cells, whichever way a column is sorted.
const NUMBER = 0;
const TEXT = 1;
const EMPTY = 2;
const MAX_TOOLTIP_LINES = 16;
// The ids of a page's second sweep start with "s2-", and so on.
const TRIAL_LINK = /^#(s\d+-)?trial-/;

const kindOf = (cell) => {
  if ("n" in cell.dataset) return NUMBER;
  return cell.textContent ? TEXT : EMPTY;
};

for (const sweep of document.querySelectorAll("article:has(.controls)")) {
  const table = sweep.querySelector('table[id$="table"]');
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const filter = sweep.querySelector("input");
  const byText = new Intl.Collator("en", { numeric: true }).compare;

  const sort = (heading) => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      const text = cell.textContent;
      return { row, text, kind: kindOf(cell), number: Number(cell.dataset.n) };
    });
    keyed.sort((a, b) => {
      if (a.kind !== b.kind) return a.kind - b.kind;
      return sign * (a.kind === NUMBER ? a.number - b.number : byText(a.text, b.text));
    });
    body.replaceChildren();
    keyed.forEach(({ row }) => body.append(row));
  };

  const applyFilter = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join("\n").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    sweep.querySelector("output").value = rows.filter((row) => !row.hidden).length;
  };

  // Returns the row of the trial that an element links to, or null.
  const rowOf = (target) => {
    const link = target.closest("a");
    const address = link?.getAttribute("href") ?? link?.getAttribute("xlink:href");
    return TRIAL_LINK.test(address) ? document.getElementById(address.slice(1)) : null;
  };

  headings.forEach((heading) => heading.addEventListener("click", () => sort(heading)));
  filter.addEventListener("input", applyFilter);
  // A link cannot lead to a hidden row, so following it clears the filter.
  sweep.addEventListener("click", ({ target }) => {
    if (rowOf(target)?.hidden) {
      filter.value = "";
      applyFilter();
    }
  });
  // Tooltips are made when first needed: for a mark its trial's row, for a cut cell its full text.
  sweep.addEventListener("mouseover", ({ target }) => {
    const row = rowOf(target);
    const link = target.closest("svg a");
    if (row && link && !link.querySelector("title")) {
      const title = document.createElementNS(link.namespaceURI, "title");
      title.textContent = [...row.cells]
        .filter((cell) => cell.textContent)
        .slice(0, MAX_TOOLTIP_LINES)
        .map((cell) => `${headings[cell.cellIndex].textContent}: ${cell.textContent}`)
        .join("\n");
      link.append(title);
    } else if (target.matches(".scroll td") && target.scrollWidth > target.clientWidth) {
      target.title = target.textContent;
    }
  });
}

#include "harness/html.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace qfuse::harness {
namespace {

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2330; --soft: #5c6778; --line: #dfe3ea;
  --blue: #2563c9; --pale: #9db8e3; --red: #cf3f2e; --green: #1d8348; --amber: #b7791f; --range: #e6eefb }
@media (prefers-color-scheme: dark) { :root { --page: #12161d; --card: #1b212b; --ink: #e4e8ef; --soft: #9aa5b5;
  --line: #313a48; --blue: #6ea3f5; --pale: #4a6591; --red: #f0796a; --green: #55c184; --amber: #e0ac52; --range: #243248 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 20px; max-width: 1240px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0 0 4px; font-size: 18px; line-height: 1.3 }
h2 { margin: 0 0 2px; font-size: 15px }
p { margin: 0 0 8px }
a { color: var(--blue) }
article + article { margin-top: 48px }
section { margin-bottom: 12px; padding: 14px 18px; background: var(--card); border: 1px solid var(--line); border-radius: 8px }
.verdict { border-left: 6px solid var(--blue) }
.verdict.passed { border-left-color: var(--green) }
.verdict.failed { border-left-color: var(--red) }
.note, small, figcaption span { color: var(--soft) }
.warning { margin: 8px 0 0; padding-left: 8px; border-left: 3px solid var(--amber) }
.figures { display: flex; flex-wrap: wrap; gap: 8px 36px; margin-top: 12px }
.figures b { display: block; font-size: 19px; font-weight: 600 }
pre { margin: 0; padding: 8px 12px; background: var(--page); border-radius: 6px; white-space: pre-wrap; overflow-x: auto;
  user-select: all }
pre span { white-space: pre }
.scroll { max-height: 640px; overflow: auto }
.texts { table-layout: fixed; margin-top: 12px }
.texts td { white-space: pre-wrap; overflow-wrap: anywhere; vertical-align: top; max-width: none }
mark { background: #f5a62333; color: inherit }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; text-align: left; border-bottom: 1px solid var(--line); white-space: nowrap }
td.name { min-width: 180px; white-space: normal }
.number { text-align: right }
th { position: sticky; top: 0; background: var(--card) }
th button { all: unset; cursor: pointer; color: var(--soft) }
th button:focus-visible { outline: 2px solid var(--blue) }
th[aria-sort=ascending] button::after { content: " \2191" }
th[aria-sort=descending] button::after { content: " \2193" }
tr { scroll-margin-top: 80px }
tr:target, tbody tr:hover { background: var(--range) }
input { width: min(320px, 100%); margin-bottom: 6px; padding: 4px 8px; font: inherit }
.bar { display: inline-block; height: 9px; margin-right: 6px; background: var(--pale) }
.bar.damage { background: var(--red) }
.chart { display: block; width: 100%; min-width: 760px }
.chart text { fill: var(--soft); font-size: 12px }
.grid { stroke: var(--line) }
.accumulated { fill: none; stroke: var(--blue); stroke-width: 2; stroke-linejoin: round }
.local { fill: none; stroke: var(--pale); stroke-linecap: round }
.share { fill: none; stroke: var(--red) }
.spot { fill: transparent }
.spot:hover { fill: var(--blue); fill-opacity: .15 }
.histogram { display: block; width: 120px; height: 22px }
.histogram rect { fill: var(--range) }
.histogram .kept { fill: var(--blue) }
.histogram .clipped { fill: var(--red) }
.histogram .limits { stroke: var(--ink); vector-effect: non-scaling-stroke }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(max(180px, 22%), 1fr)); gap: 14px 22px }
figure { margin: 0; align-self: end }
figure .histogram { width: 100%; height: 64px }
figcaption span { display: block; margin-bottom: 4px; font-size: 12px }
.limits-text { display: flex; justify-content: space-between; color: var(--soft); font-size: 12px; text-align: center }
.limits-text span { width: 33.3% }
)css";

constexpr std::string_view kScript = R"js(
function sortBy(heading) {
  const table = heading.closest("table"), body = table.tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = heading.classList.contains("number"), words = new Intl.Collator("en", {numeric: true});
  const rows = Array.from(body.rows, row => {
    const cell = row.cells[heading.cellIndex];
    return {row, key: numeric ? Number(cell.dataset.key) : cell.textContent};
  });
  // A cell without a number comes last either way.
  rows.sort((a, b) => numeric ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) : sign * words.compare(a.key, b.key));
  body.replaceChildren();
  for (const {row} of rows) body.append(row);
}
document.addEventListener("click", event => {
  const heading = event.target.closest("th");
  if (heading) sortBy(heading);
});
document.addEventListener("input", event => {
  const wanted = event.target.value.toLowerCase();
  for (const row of event.target.nextElementSibling.querySelector("tbody").rows)
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
});
)js";

}  // namespace

std::string escaped(std::string_view plain) {
  std::string html;
  for (const char letter : plain) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      html += text("&#{};", static_cast<int>(letter));
    } else if (static_cast<unsigned char>(letter) < ' ') {
      html += text("&#{};", 0x2400 + letter);  // the control character's picture
    } else {
      html += letter;
    }
  }
  return html;
}

std::string decibels(double sqnr_db) {
  if (std::isnan(sqnr_db)) return "not measured";
  if (std::isinf(sqnr_db)) return sqnr_db > 0 ? "exact" : "not finite";
  return text("{:.1f}", sqnr_db);
}

Cell text_cell(std::string_view plain) { return {escaped(plain)}; }

Cell decibel_cell(std::optional<double> sqnr_db) { return {sqnr_db ? decibels(*sqnr_db) : "", sqnr_db}; }

Cell number_cell(std::optional<double> value, int decimals, std::string_view unit) {
  return {value ? text("{:.{}f}{}", *value, decimals, unit) : "", value};
}

void Table::add_row(const std::vector<Cell>& cells, std::string_view id) {
  ensure(cells.size() == columns_.size(), "a row has a cell for each column");
  body_ += id.empty() ? "<tr>" : text("<tr id=\"{}\">", id);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const auto& [html, key] = cells[i];
    const std::string sorted_by = key ? text(" data-key=\"{:.7g}\"", std::clamp(*key, -1e300, 1e300)) : "";
    const std::string_view css_class = columns_[i].numeric                  ? "number"
                                       : html.size() > 24 && html[0] != '<' ? "name"
                                                                            : "";
    body_ += text("<td class=\"{}\"{}>{}</td>", css_class, sorted_by, html);
  }
  body_ += "</tr>\n";
  ++rows_;
}

std::string Table::html(std::string_view css_class) const {
  constexpr std::size_t kRowsWithoutFilter = 12;
  std::string headings;
  for (const Column& column : columns_) {
    headings += text(R"(<th class="{}" title="{}"><button>{}</button></th>)", column.numeric ? "number" : "",
                     escaped(column.hint), column.title);
  }
  return text(R"({}<div class="scroll"><table class="{}"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>)",
              rows_ > kRowsWithoutFilter ? R"(<input type="search" placeholder="Filter" aria-label="Filter">)" : "",
              css_class, headings, body_);
}

std::string document(std::string_view title, std::string_view body) {
  return text(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{}</title><style>{}</style></head>
<body>
{}<script>{}</script></body></html>
)",
              escaped(title), kStyle, body, kScript);
}

}  // namespace qfuse::harness

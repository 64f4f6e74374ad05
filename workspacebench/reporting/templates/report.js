const OUTCOMES = ["pass", "fail", "undecided", "gated_out"];
const dialog = document.getElementById("items");

function itemRow([item, outcome, promptIndex, layer, position, token, quote, reason]) {
  const [prompt, target] = data.prompts[promptIndex];
  const cells = [
    [item],
    [element("span", `badge ${outcome}`, outcome.replace("_", " "))],
    [element("div", "prompt", prompt)],
    [target],
    [layer === null ? "" : `layer ${layer}, position\u00a0${position}`],
    [token === null ? "" : element("code", "token", token)],
    [quote === null ? "" : element("code", "quote", quote), element("div", "quiet", reason)],
  ];
  return element("tr", "", ...cells.map((children) => element("td", "", ...children)));
}

const showItems = paged(dialog.querySelector("tbody"), document.getElementById("items-more"), 200, itemRow);

function openResult(result) {
  document.getElementById("items-title").textContent = result.title;
  document.getElementById("items-summary").textContent = `${result.summary} Every readout is in ${result.log}.`;
  const groups = OUTCOMES.map((name) => [name, result.items.filter((item) => item[1] === name)]);
  const lists = [["all", groups.flatMap(([, items]) => items)], ...groups.filter(([, items]) => items.length)];
  const options = lists.map(([name, items]) => [`${name.replace("_", " ")} (${items.length})`, () => showItems(items)]);
  choices(document.getElementById("items-filter"), options);
  dialog.showModal();
  dialog.scrollTop = 0;
}

document.addEventListener("click", (event) => {
  const score = event.target.closest("[data-result]");
  if (score) openResult(data.results[score.dataset.result]);
});

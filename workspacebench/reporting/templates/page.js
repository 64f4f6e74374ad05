"use strict";
const data = JSON.parse(document.getElementById("data").textContent);

// Strings become text nodes, so nothing from an item or a readout is ever parsed as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null && child !== undefined));
  return made;
}

// Returns a function that shows a list in `parent`, a page at a time.
function paged(parent, moreButton, pageSize, draw) {
  return (entries) => {
    let shown = 0;
    moreButton.onclick = () => {
      parent.append(...entries.slice(shown, shown + pageSize).map(draw));
      shown += pageSize;
      moreButton.hidden = shown >= entries.length;
    };
    parent.replaceChildren();
    moreButton.onclick();
  };
}

function choices(parent, options) {
  const buttons = options.map(([label, choose]) => {
    const button = element("button", "", label);
    button.onclick = () => {
      buttons.forEach((each) => each.setAttribute("aria-pressed", each === button));
      choose();
    };
    return button;
  });
  parent.replaceChildren(...buttons);
  buttons[0].onclick();
}

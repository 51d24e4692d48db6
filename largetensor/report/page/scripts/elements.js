// Only what is in sight is built, so the number of results hardly matters. All text goes in as text.
"use strict";

const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const worded = (label) => label.replace("_", " ");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function titled(title, made) {
  return Object.assign(made, { title });
}

function anchor(filters, text) {
  return Object.assign(element("a", "", text), { href: `#${new URLSearchParams(filters)}` });
}

// Builds `step` items at a time, and a button asks for more.
class Pages {
  constructor(container, button, step, noun) {
    Object.assign(this, { container, button, step, noun, items: [], shown: 0 });
    button.onclick = () => this.showMore()[0].querySelector("summary, button").focus();
  }

  fill(items, build, atLeast = 0) {
    Object.assign(this, { items, build, shown: 0 });
    this.container.replaceChildren();
    this.showMore(Math.max(1, Math.ceil(atLeast / this.step)));
  }

  showMore(pages = 1) {
    const added = this.items.slice(this.shown, this.shown += pages * this.step).map(this.build);
    for (const each of added) this.container.append(each);
    this.button.hidden = this.shown >= this.items.length;
    this.button.textContent = `Show more (${counted(this.items.length - this.shown, this.noun)} left)`;
    return added;
  }
}

// Draws the reviews of the texts in the box, and keeps track of the link that is open.

import { card } from "./card.js";
import { element, find } from "./dom.js";
import { sureness } from "./review.js";
import { article } from "./texts.js";

const CARDS_AT_ONCE = 100;
const [queue, texts] = [find("#queue"), find("#texts")];

export class View {
  reviews = [];
  items = []; // Each a review and one of its links, least sure first.
  place = -1;

  constructor(actions) {
    this.actions = actions;
  }

  get open() {
    return this.items[this.place] ?? {};
  }

  show(reviews) {
    this.reviews = reviews;
    this.items = reviews.flatMap((review) => review.links.map((link) => ({ review, link })));
    this.items.sort((a, b) => sureness(a.link) - sureness(b.link));
    this.place = this.items.findIndex(({ review, link }) => !link.verdict && !review.isChecked);
    texts.replaceChildren(element("div", {}, reviews.map((review, n) => this.#article(review, n))));
    this.#drawQueue();
  }

  // A link that the queue lacks goes in at the open one's place.
  goTo({ review, link }) {
    const before = this.open.review;
    if (!this.items.some((item) => item.link === link)) this.items.splice(Math.max(this.place, 0), 0, { review, link });
    this.place = this.items.findIndex((item) => item.link === link);
    for (const changed of new Set([before ?? review, review])) this.#redraw(changed);
    this.#drawQueue();
    if (texts.scrollHeight > texts.clientHeight) {
      const offset = find("#texts mark.open").getBoundingClientRect().top - texts.getBoundingClientRect().top;
      if (offset < 0 || offset > texts.clientHeight - 30) texts.scrollTop += offset - texts.clientHeight / 2;
    }
    find("#queue .open").focus({ preventScroll: true });
    find("#queue .open").scrollIntoView({ block: "nearest" });
  }

  step(by) {
    if (this.items.length) this.goTo(this.items[Math.min(Math.max(this.place + by, 0), this.items.length - 1)]);
  }

  #article(review, index) {
    return article(review, index + 1, this.open.link, this.actions);
  }

  #redraw(review) {
    const index = this.reviews.indexOf(review);
    texts.firstChild.children[index].replaceWith(this.#article(review, index));
  }

  // Only the cards around the open one, or each key would take long in a large review.
  #drawQueue() {
    const first = Math.max(this.place - CARDS_AT_ONCE, 0);
    const drawn = this.items.slice(first, Math.max(this.place, 0) + CARDS_AT_ONCE);
    const more = (label, place) =>
      this.items[place] && element("li", {}, [element("button", { onclick: () => this.goTo(this.items[place]) }, [label])]);
    const cards = drawn.map(({ review, link }) => card(review, link, link === this.open.link, this.actions));
    queue.replaceChildren(...[more("Less sure", first - 1), ...cards, more("More", first + drawn.length)].filter(Boolean));
  }
}

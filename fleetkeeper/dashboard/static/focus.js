// Keeps the keyboard's place while the page is redrawn.

import { h } from "./dom.js";

/**
 * Runs `redraw`, and then puts the focus back on its element. If that element has gone, the focus moves to
 * the nearest part of the page that held it. A field with `autofocus` takes the focus when it appears.
 */
export function keepingFocus(redraw) {
  const places = [];
  for (let element = document.activeElement; element; element = element.parentElement) places.push(element);
  const fieldBefore = document.querySelector("[autofocus]");
  redraw();
  const field = document.querySelector("[autofocus]");
  if (field && field !== fieldBefore) {
    field.focus();
  } else if (document.activeElement !== places[0]) {
    const canTakeFocus = (element) => element === places[0] || element.hasAttribute("tabindex");
    places.find((element) => element.isConnected && canTakeFocus(element))?.focus({ preventScroll: true });
  }
}

/** The address says what is shown, so this link moves the focus itself and leaves the address alone. */
export function skipLink() {
  const click = (event) => {
    event.preventDefault();
    (document.getElementById("subject") ?? document.querySelector("main")).focus();
  };
  return h("a.skip.plain", { href: location.hash || "#", on: { click } }, "Skip to the main content");
}

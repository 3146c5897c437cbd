export function element<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/** It leaves equal text alone, which a screen reader might otherwise read again. */
export function setText(id: string, text: string): void {
  const shown = element(id, HTMLElement);
  if (shown.textContent !== text) shown.textContent = text;
}

/** Tells a screen reader of what others can see. */
export function announce(text: string): void {
  setText("announcer", text);
}

/** A button that was really disabled would lose the keyboard's focus, and a hidden one its place. */
export function setEnabled(id: string, isEnabled: boolean): void {
  element(id, HTMLElement).ariaDisabled = String(!isEnabled);
}

export function onClick(id: string, action: (event: MouseEvent) => void): void {
  const target = element(id, HTMLElement);
  target.addEventListener("click", (event) => {
    if (target.ariaDisabled !== "true") action(event);
  });
}

/** `move` is told which way the arrow key points, as −1, 0 or 1 along each axis. */
export function onArrows(id: string, move: (right: number, down: number) => void): void {
  element(id, HTMLElement).addEventListener("keydown", (event) => {
    const along = (less: string, more: string) =>
      Number(event.key === more) - Number(event.key === less);
    const [right, down] = [along("ArrowLeft", "ArrowRight"), along("ArrowUp", "ArrowDown")];
    if (right || down) {
      event.preventDefault();
      move(right, down);
    }
  });
}

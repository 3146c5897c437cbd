export function element<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

export function setText(id: string, text: string): void {
  element(id, HTMLElement).textContent = text;
}

export function onClick(id: string, action: (event: MouseEvent) => void): void {
  element(id, HTMLElement).addEventListener("click", action);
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

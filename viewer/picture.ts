import RFB from '@novnc/novnc';

/** The screen's picture. It outlasts the connection that drew it. */
export class Picture {
  /** A connection is open and has drawn the whole screen. */
  live = false;
  private connection?: { rfb: RFB; frame: HTMLElement };

  constructor(
    private readonly stage: HTMLElement,
    private readonly still: HTMLCanvasElement,
    private readonly onChange: () => void,
  ) {}

  get connected(): boolean {
    return this.connection !== undefined;
  }

  connect(url: string, control: boolean): void {
    const frame = this.stage.appendChild(document.createElement('div'));
    const rfb = new RFB(frame, url);
    Object.assign(rfb, {
      viewOnly: !control,
      focusOnClick: false,
      scaleViewport: true,
      showDotCursor: control,
      background: 'transparent',
    });
    // noVNC takes its canvas out of the page before it says that it has disconnected.
    const canvas = frame.querySelector('canvas') as HTMLCanvasElement;
    const connection = (this.connection = { rfb, frame });
    const awaitFirstFrame = (): void => {
      if (this.connection !== connection) return;
      if (!isDrawn(canvas)) return void requestAnimationFrame(awaitFirstFrame);
      this.live = this.still.hidden = true;
      this.onChange();
    };
    rfb.addEventListener('connect', awaitFirstFrame);
    rfb.addEventListener('disconnect', () => {
      if (this.live) this.keep(canvas);
      frame.remove();
      this.live = false;
      this.connection = undefined;
      this.onChange();
    });
  }

  key(type: string, init: KeyboardEventInit): void {
    this.connection?.frame.querySelector('canvas')?.dispatchEvent(new KeyboardEvent(type, init));
  }

  disconnect(): void {
    this.connection?.rfb.disconnect();
  }

  /** For a link that was revoked. */
  erase(): void {
    this.live = false;
    this.still.hidden = true;
    this.disconnect();
  }

  private keep(canvas: HTMLCanvasElement): void {
    Object.assign(this.still, { width: canvas.width, height: canvas.height, hidden: false });
    this.still.getContext('2d')?.drawImage(canvas, 0, 0);
  }
}

/** A new canvas is transparent, and noVNC shows an update only once it is whole. */
function isDrawn(canvas: HTMLCanvasElement): boolean {
  return (
    canvas.width > 0 && canvas.getContext('2d')?.getImageData(canvas.width - 1, canvas.height - 1, 1, 1).data[3] === 255
  );
}

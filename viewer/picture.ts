import RFB from '@novnc/novnc';
import { BROWSER_CLOSED } from '../shared/browser.js';
import { PictureSocket, type Pointer } from './picture-socket.js';

/** The screen's picture. It outlasts the connection that drew it. */
export class Picture {
  /** A connection is open and has drawn the whole screen. */
  live = false;
  /** The screen runs on, with no browser on it. */
  browserClosed = false;
  private connection?: { rfb: RFB; socket: PictureSocket };

  constructor(
    private readonly stage: HTMLElement,
    private readonly still: HTMLCanvasElement,
    private readonly onChange: () => void,
    private readonly onPointer: (pointer: Pointer) => void,
  ) {
    still.addEventListener('click', (event) => this.clickStill(event));
  }

  /** Undefined unless the picture is live. */
  get socket(): PictureSocket | undefined {
    return this.live && this.connection?.socket.open ? this.connection.socket : undefined;
  }

  get connected(): boolean {
    return this.connection !== undefined;
  }

  connect(url: string, control: boolean): void {
    const frame = this.stage.appendChild(document.createElement('div'));
    // Before the first frame, a click would land on something that the person cannot see.
    const socket = new PictureSocket(url, (pointer) => this.live && this.onPointer(pointer));
    const rfb = new RFB(frame, socket.forNoVnc);
    Object.assign(rfb, {
      viewOnly: !control,
      focusOnClick: false,
      scaleViewport: true,
      showDotCursor: control,
      background: 'transparent',
    });
    // noVNC takes its canvas out of the page before it says that it has disconnected.
    const canvas = frame.querySelector('canvas') as HTMLCanvasElement;
    const connection = (this.connection = { rfb, socket });
    const awaitFirstFrame = (): void => {
      if (this.connection !== connection) return;
      if (!isDrawn(canvas)) return void requestAnimationFrame(awaitFirstFrame);
      this.live = this.still.hidden = true;
      this.onChange();
    };
    rfb.addEventListener('connect', awaitFirstFrame);
    rfb.addEventListener('desktopname', (event) => {
      this.browserClosed = (event as CustomEvent<{ name: string }>).detail.name === BROWSER_CLOSED;
      this.onChange();
    });
    rfb.addEventListener('disconnect', () => {
      if (this.live) this.keep(canvas);
      frame.remove();
      this.live = false;
      this.connection = undefined;
      this.onChange();
    });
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

  /** The keys that follow a click on the last picture are meant for the field that it chose. */
  private clickStill({ offsetX, offsetY }: MouseEvent): void {
    const { width, height, clientWidth, clientHeight } = this.still;
    const scale = Math.min(clientWidth / width, clientHeight / height);
    const x = Math.floor(width / 2 + (offsetX - clientWidth / 2) / scale);
    const y = Math.floor(height / 2 + (offsetY - clientHeight / 2) / scale);
    if (x < 0 || y < 0 || x >= width || y >= height) return;
    for (const buttons of [1, 0]) this.onPointer({ x, y, buttons });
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

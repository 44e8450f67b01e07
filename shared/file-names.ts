// A name on Linux is any bytes, and a protobuf string must be UTF-8. So each byte that is not part of a character
// travels as NUL and two hex digits. No name holds a NUL, which leaves every UTF-8 name as it is.

const ESCAPES = /\0([89a-f][0-9a-f])/g;
/** In a string of bytes: a character as RFC 3629 defines it, or else one byte beyond ASCII. */
const CHARACTER_OR_BYTE = new RegExp(
  [
    /[\xc2-\xdf][\x80-\xbf]/,
    /(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]/,
    /(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}/,
    /[\x80-\xff]/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
);
const decoder = new TextDecoder('utf-8', { ignoreBOM: true });

export function nameFromBytes(bytes: Uint8Array): string {
  const text = decoder.decode(bytes);
  if (!text.includes('\ufffd')) return text;
  const escaped = Array.from(bytes, (byte) => String.fromCharCode(byte))
    .join('')
    .replace(CHARACTER_OR_BYTE, (found) => (found.length > 1 ? found : `\0${found.charCodeAt(0).toString(16)}`));
  return decoder.decode(Uint8Array.from(escaped, (byte) => byte.charCodeAt(0)));
}

/** For Node's `fs`. The other functions here also run in a browser. */
export function nameToBytes(name: string): Buffer {
  return Buffer.concat(name.split(ESCAPES).map((part, at) => Buffer.from(part, at % 2 ? 'hex' : 'utf8')));
}

export function hasEscapes(name: string): boolean {
  return name.search(ESCAPES) >= 0;
}

/** For a person: each such byte as \xe8. */
export function showName(name: string): string {
  return name.replace(ESCAPES, '\\x$1');
}

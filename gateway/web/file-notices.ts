// The pages of a link to one file.
import { Notice } from './notice.js';

export const GONE = new Notice(404, 'This file is no longer there', 'It was moved or deleted. Ask for a new link.', [
  'Este arquivo não está mais aqui',
  'Ele foi movido ou apagado. Peça um novo link.',
]);
export const REFUSED = new Notice(
  409,
  'The computer refused this file',
  'Its place is protected, or something is in the way. Ask for a new link.',
  ['O computador recusou este arquivo', 'O lugar dele é protegido, ou há algo no caminho. Peça um novo link.'],
);
export const DISK_FULL = new Notice(507, 'The computer has no room for this file', 'Nothing was saved.', [
  'O computador não tem espaço para este arquivo',
  'Nada foi salvo.',
]);
export const TOO_SLOW = new Notice(408, 'The upload stalled', 'Nothing was saved. Try again.', [
  'O envio parou',
  'Nada foi salvo. Tente de novo.',
]);
export const NOT_ONE_FILE = new Notice(
  400,
  'Send one whole file',
  'Nothing was saved. This link takes a PUT of the file, or a POST of multipart/form-data with one file.',
  [
    'Envie um único arquivo inteiro',
    'Nada foi salvo. Este link aceita um PUT do arquivo, ou um POST de multipart/form-data com um arquivo.',
  ],
);
export const WRONG_METHOD = new Notice(
  405,
  'This link cannot do that',
  'It takes only the methods in its Allow header.',
);
export const RECEIVED = new Notice(200, 'The file was received', 'You can close this page.', [
  'O arquivo foi recebido',
  'Você pode fechar esta página.',
]);

export function tooLarge(maxBytes: number): Notice {
  return new Notice(413, 'The file is too large', `Nothing was saved. This link takes up to ${size(maxBytes, 'en')}.`, [
    'O arquivo é grande demais',
    `Nada foi salvo. Este link aceita até ${size(maxBytes, 'pt')}.`,
  ]);
}

export function uploadForm(name: string, maxBytes: number): Notice {
  const shown = `<bdi><b>${name.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`)}</b></bdi>`;
  return new Notice(
    200,
    'Send a file',
    `It will be saved as ${shown}, and may have up to ${size(maxBytes, 'en')}.`,
    ['Envie um arquivo', `Ele será salvo como ${shown} e pode ter até ${size(maxBytes, 'pt')}.`, 'Enviar'],
    false,
    'Send',
  );
}

/** Rounded down, so that a file of this size is taken. */
function size(bytes: number, locale: string): string {
  const power = Math.min(3, Math.floor(Math.log2(bytes) / 10));
  return `${(Math.floor((10 * bytes) / 1024 ** power) / 10).toLocaleString(locale)} ${['bytes', 'KB', 'MB', 'GB'][power]}`;
}

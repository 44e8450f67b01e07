import { LIMITS } from '../shared/limits.js';

const ENGLISH = {
  connecting: 'Connecting…',
  live: 'Live',
  inControl: 'You are in control',
  hibernated: 'The computer is asleep. It wakes when the agent works again.',
  wakeable: 'The computer is asleep. Click or type to wake it.',
  stopped: 'The computer is stopped. The picture returns when its browser opens again.',
  closed: 'The browser is not open.',
  reconnecting: 'Reconnecting…',
  ended: 'This link is no longer valid.',
  waking: 'Waking the computer…',
  sending: 'Sending…',
  tooLong: `Nothing was pasted: the limit is ${LIMITS.pastedBytes.toLocaleString('en')} bytes. Paste the text in parts.`,
  onlyText: 'Nothing was pasted: only text can be.',
  ignored:
    'The page did not take the paste. No field was selected, the field blocks pasting, or the page is busy. What you did after it was not sent.',
  failed: 'What you last typed, pasted or clicked may not have arrived whole. Check the screen before you go on.',
  notSent: 'The computer could not be reached, so what you last typed, pasted or clicked was not sent.',
  typeIt: 'Type it instead',
};

export type Phrase = keyof typeof ENGLISH;

const PORTUGUESE: Record<Phrase, string> = {
  connecting: 'Conectando…',
  live: 'Ao vivo',
  inControl: 'Você está no controle',
  hibernated: 'O computador está hibernando. Ele acorda quando o agente voltar a trabalhar.',
  wakeable: 'O computador está hibernando. Clique ou digite para acordá-lo.',
  stopped: 'O computador está desligado. A imagem volta quando o navegador abrir de novo.',
  closed: 'O navegador não está aberto.',
  reconnecting: 'Reconectando…',
  ended: 'Este link não é mais válido.',
  waking: 'Acordando o computador…',
  sending: 'Enviando…',
  tooLong: `Nada foi colado: o limite é de ${LIMITS.pastedBytes.toLocaleString('pt-BR')} bytes. Cole o texto em partes.`,
  onlyText: 'Nada foi colado: só é possível colar texto.',
  ignored:
    'A página não aceitou o texto colado. Nenhum campo estava selecionado, o campo não permite colar ou a página está ocupada. O que você fez depois não foi enviado.',
  failed:
    'O que você digitou, colou ou clicou por último pode não ter chegado inteiro. Confira a tela antes de continuar.',
  notSent: 'Não foi possível alcançar o computador, e o que você digitou, colou ou clicou por último não foi enviado.',
  typeIt: 'Digitar o texto',
};

export function say(phrase: Phrase, locale: string): string {
  return (locale.toLowerCase() === 'pt-br' ? PORTUGUESE : ENGLISH)[phrase];
}

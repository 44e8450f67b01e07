import { Cause, RefusalReason } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import {
  type KernelWords,
  type LostWords,
  type MemoryWords,
  type Occasion,
  RAISED,
  type RefusalWords,
  type Subject,
} from './wording.js';

const LEAD: Record<Subject, string> = {
  command: 'O comando foi interrompido',
  code: 'O código foi interrompido',
  kernel: 'O kernel do Python foi encerrado',
  process: 'Um processo foi interrompido',
  write: 'As gravações falham',
  browser: 'O navegador, ou uma de suas páginas, foi interrompido',
  turn: 'O turno foi encerrado',
  hibernated: 'O computador hibernou',
  stopped: 'O computador foi desligado',
  resized: 'O computador mudou de tamanho',
  discarded: 'O computador foi descartado',
};

export const kernelInPortuguese: KernelWords = {
  ignoredInterrupt: 'O kernel do Python teve de ser encerrado, porque um código nele ignorou uma interrupção.',
  lost: 'As variáveis e importações do kernel do Python se perderam, então execute de novo o código que as criou.',
};

const SAFE = 'Seus arquivos estão a salvo.';

function ranOut({ limit, size, byHost, maxSize, heapFull }: MemoryWords, who = 'o computador '): string {
  if (maxSize)
    return `o servidor estava cheio, e o computador não pôde crescer além do limite de ${limit} do tamanho ${size}.`;
  if (heapFull) return `um programa ficou sem memória: encheu o heap que recebe no tamanho ${size}, que tem ${limit}.`;
  if (byHost) return `o servidor ficou sem memória, embora o computador estivesse dentro do limite de ${limit}.`;
  return `${who}ficou sem memória: atingiu o limite de ${limit} do tamanho ${size}.`;
}

function advice({ suggestedSize, byHost }: MemoryWords): string {
  if (byHost) return 'Um tamanho maior não ajudaria. Tente de novo em instantes.';
  return suggestedSize
    ? `Escolha o tamanho ${suggestedSize} ou maior nas configurações do agente e tente de novo.`
    : 'Este é o maior tamanho, então divida o trabalho ou reduza o uso de memória e tente de novo.';
}

function whatWasLost(lost: LostWords): string {
  if (lost.unrecorded) return 'o que foi feito desde então';
  const turns =
    lost.finishedTurns === 1 ? 'do último turno concluído' : `dos últimos ${lost.finishedTurns} turnos concluídos`;
  const parts = [
    lost.finishedTurns > 0 && `as mudanças ${turns}`,
    lost.outsideChanges && 'as mudanças feitas fora de um turno desde então',
    lost.runningTurn && 'as mudanças do turno que estava em andamento',
  ].filter((part) => part !== false);
  if (parts.length === 0 && lost.backgroundChanges)
    parts.push('o que seus programas tenham gravado em segundo plano desde então');
  return new Intl.ListFormat('pt-BR').format(parts);
}

function afterLoss(lost: LostWords): string {
  if (!lost.savedAt)
    return 'O servidor do computador foi perdido antes que seus arquivos fossem salvos, e eles se perderam.';
  const restored = `O servidor do computador foi perdido, então ele continua a partir dos arquivos salvos em ${lost.savedAt}, sem os programas em execução.`;
  const except = lost.partlySaved ? ', exceto o que foi gravado antes desse horário' : '';
  return `${restored} ${whatWasLost(lost) ? `O que se perdeu: ${whatWasLost(lost)}${except}.` : 'Nenhum arquivo se perdeu.'}`;
}

export function refusalInPortuguese({ host, port, target, entry, set, address, reason }: RefusalWords): string {
  const refused = port ? `Uma conexão com ${target} foi recusada` : `Uma consulta do nome ${host} foi recusada`;
  const allow = `Para permitir, inclua ${entry}${set ? `, ou o conjunto ${set},` : ''} na rede do agente, o que vale a partir do próximo turno.`;
  switch (reason) {
    case RefusalReason.PENDING:
      return `A aprovação do acesso a ${target} está pendente. Tente de novo depois que a pessoa responder.`;
    case RefusalReason.DECLINED:
      return `${refused} porque a pessoa não autorizou. Um próximo turno pode perguntar de novo.`;
    case RefusalReason.NO_TURN:
      return `${refused} porque fora de um turno em andamento não há a quem perguntar. ${allow}`;
    case RefusalReason.TOO_MANY_QUESTIONS:
      return `${refused} porque o turno atingiu o limite de perguntas. ${allow}`;
    case RefusalReason.NEEDS_PORT:
      return `${refused} porque o protocolo não informa o nome. ${allow}`;
    case RefusalReason.PROTECTED_ADDRESS:
      return `${refused} porque o endereço, ${address}, é privado ou do próprio servidor. ${allow}`;
    case RefusalReason.OTHER_HOST:
      return `Uma requisição para ${target} foi recusada porque a conexão não foi aberta para esse nome. Conecte-se ao próprio nome.`;
    case RefusalReason.BAD_CERTIFICATE:
      return `${refused} porque o servidor do computador não confia no certificado, e nenhuma credencial foi enviada. Se o certificado for legítimo, inclua a autoridade dele entre as desse servidor.`;
    default:
      return `${refused}. ${allow}`;
  }
}

export function brazilianPortuguese(occasion: Occasion): string {
  const { subject, cause, memory, lost, setAside, size } = occasion;
  if (lost) return afterLoss(lost);
  if (size && cause === Cause.OUT_OF_MEMORY)
    return `O computador cresceu para o tamanho ${size} porque estava prestes a ficar sem memória. O trabalho continua.`;
  if (size && cause === Cause.IDLE) return `O computador voltou ao tamanho ${size} quando foi desligado.`;
  if (size && cause === Cause.HOST_OUT_OF_MEMORY)
    return `O computador voltou ao tamanho ${size} porque o servidor está cheio. Ele pode crescer de novo quando houver espaço.`;
  if (setAside)
    return `O computador parou e não conseguiu ligar com as mudanças feitas nos arquivos do sistema. Elas foram movidas para ${setAside}, e pode ser preciso reinstalar pacotes. Seus outros arquivos estão a salvo.`;
  if (memory && (cause === Cause.OUT_OF_MEMORY || cause === Cause.HOST_OUT_OF_MEMORY)) {
    const who = subject === 'stopped' ? '' : undefined;
    return `${LEAD[subject]} porque ${ranOut(memory, who)} ${SAFE} ${advice(memory)}`;
  }
  const aside = memory ? ` Um de seus processos foi interrompido porque ${ranOut(memory)} ${advice(memory)}` : '';
  return [sentence(occasion) + aside, ...(occasion.refused?.map(refusalInPortuguese) ?? [])].join(' ');
}

function sentence({ subject, cause, exitCode, signal, disk, program }: Occasion): string {
  const lead = LEAD[subject];
  const failed = subject === 'command' ? 'O comando falhou' : subject === 'code' ? 'O código falhou' : lead;
  const ofTurn = subject === 'turn';
  const driver = 'seu processo principal';
  if (subject === 'code' && cause === Cause.COMPLETED) return 'O código foi executado até o fim.';
  if (subject === 'code' && RAISED.has(cause)) return 'O código lançou uma exceção.';
  if (subject === 'kernel' && cause === Cause.EXITED) return `O kernel do Python terminou com o código ${exitCode}.`;
  switch (cause) {
    case Cause.EXITED:
    case Cause.NETWORK_REFUSED:
    case Cause.APPROVAL_PENDING:
      return `O comando terminou com o código ${exitCode}.`;
    case Cause.SIGNALED:
      return `${ofTurn ? `${lead} porque ${driver} foi interrompido` : lead} pelo sinal ${signal}.`;
    case Cause.REBOOTED:
      return `${lead} porque o sandbox não devia manter os programas em execução. ${SAFE}`;
    case Cause.TIMED_OUT:
      if (subject === 'discarded') return 'O sandbox chegou ao tempo limite, e os arquivos dele foram descartados.';
      if (ofTurn && exitCode === undefined) return `${lead} porque o sandbox chegou ao tempo limite.`;
      return `${lead} porque ${ofTurn ? `${driver} ` : ''}passou do tempo limite. Dê mais tempo e tente de novo.`;
    case Cause.REQUESTED:
      if (subject === 'stopped' && disk) return `${lead} para passar a um disco maior, de ${disk}. ${SAFE}`;
      if (subject === 'stopped') return `${lead} para passar a um tamanho menor. ${SAFE}`;
      if (subject === 'discarded') return `${lead} a pedido, com seus arquivos.`;
      if (ofTurn)
        return `${lead} porque ${exitCode === undefined ? 'o computador foi descartado' : `${driver} foi interrompido`} a pedido.`;
      return `${lead} a pedido.`;
    case Cause.IDLE:
      return subject === 'hibernated'
        ? `${lead} porque estava ocioso. Ele acorda sozinho no próximo uso.`
        : `${lead} porque ficou um tempo sem uso, o que encerrou os programas em execução. ${SAFE}`;
    case Cause.EXPIRED:
      return subject === 'discarded'
        ? 'O computador expirou porque ficou muito tempo sem uso, e seus arquivos foram descartados.'
        : `${lead} porque a espera por uma resposta expirou. Envie uma nova mensagem para continuar.`;
    case Cause.NO_SIGNAL:
      return `${lead} porque o agente parou de responder. ${SAFE} Envie uma nova mensagem para continuar.`;
    case Cause.CRASHED:
      if (subject === 'discarded') return 'O computador foi removido do servidor, e seus arquivos se perderam.';
      if (subject === 'stopped') return `O computador parou inesperadamente. ${SAFE} Ele liga de novo no próximo uso.`;
      return `${lead} porque o computador parou inesperadamente. Tente de novo.`;
    case Cause.NODE_LOST:
      if (subject === 'discarded') return 'O servidor do computador foi desativado, e seus arquivos se perderam.';
      if (subject === 'hibernated')
        return `${lead} porque seu servidor ficou isolado. Ele acorda sozinho no próximo uso.`;
      return `${lead} porque o servidor do computador parou de responder. Tente de novo quando ele voltar.`;
    case Cause.EVICTED:
      return `${lead} para liberar espaço no servidor ou sair dele, o que encerrou os programas em execução. ${SAFE}`;
    case Cause.COMPLETED:
      return 'O turno concluiu seu trabalho.';
    case Cause.CANCELLED:
      return ofTurn ? 'O turno foi cancelado.' : `${lead} porque o turno foi cancelado.`;
    case Cause.FAILED:
      return exitCode === undefined
        ? 'O turno falhou.'
        : `O turno falhou: ${driver} terminou com o código ${exitCode}.`;
    case Cause.SUPERSEDED:
      return `${lead} porque a conversa seguiu adiante enquanto ele esperava uma resposta.`;
    case Cause.DISK_FULL:
      return `${failed} porque o disco ${disk ? `de ${disk} ` : ''}do computador está cheio. ${SAFE} Apague alguns deles ou aumente o limite de disco do agente.`;
    case Cause.HOST_DISK_FULL:
      return `${failed} porque o servidor ficou sem espaço em disco. ${SAFE} Um limite maior não ajudaria. Apague o que não for mais necessário ou tente de novo mais tarde.`;
    case Cause.PROCESS_LIMIT:
      return `${lead} porque o computador atingiu o limite de ${LIMITS.tasksPerComputer} processos e threads. Execute menos de cada vez e tente de novo.`;
    case Cause.PROGRAM_MEMORY_LIMIT: {
      const limit = program ? `, de ${program.limit}, definido por ${program.setting}` : '';
      return `${lead} porque um programa atingiu seu próprio limite de memória${limit}. Só um tamanho maior não ajudaria. Aumente esse limite e tente de novo.`;
    }
    case Cause.UNDONE:
      if (subject !== 'stopped') return `${lead} porque um turno foi desfeito.`;
      return 'Um turno foi desfeito, com todos os seguintes. Os arquivos do computador voltaram a ser como aquele turno os encontrou, e os programas em execução foram encerrados.';
    case Cause.RESTORED:
      if (subject !== 'stopped') return `${lead} porque o computador voltou a um ponto de restauração.`;
      return 'Os arquivos do computador voltaram a um ponto de restauração, e os programas em execução foram encerrados.';
    case Cause.FORKED:
      return 'O computador foi criado a partir de um ponto de restauração. Ele tem os arquivos daquele momento, mas não os programas que estavam em execução.';
    case Cause.OUT_OF_MEMORY:
    case Cause.HOST_OUT_OF_MEMORY:
    case Cause.UNSPECIFIED:
    case Cause.UNRECOGNIZED:
      return `${lead}.`;
  }
}

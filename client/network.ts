// Credentials, and the hosts that a person has allowed. No message here repeats a value.
import type { Credential } from '../shared/api.js';
import { quoted } from '../shared/errors.js';
import type { Link } from './api.js';
import { check, invalid, is, type Kind } from './checks.js';

export interface CredentialOptions {
  /** Undefined, as from a variable that is not set, is an error. */
  value: string | undefined;
  /** Those that get it. Default: those of the credential of this name, the conversation's or else the agent's. */
  hosts?: string[];
  /** The one header that it is put into. Default: Authorization. */
  header?: string;
}

/** By the name of the variable that holds the stand-in. */
export type Credentials = Record<string, CredentialOptions>;

export type ListedCredentials = Record<string, Omit<Credential, 'value'>>;

export interface ConversationRef {
  /** Default: "default". */
  agentId?: string;
  conversationId: string;
}

/** An agent's id, or one conversation. */
export type CredentialOwner = string | ConversationRef;

const isCredential = is.fields({ value: is.text, hosts: is.listOf(is.text), header: is.text });

export const isCredentials: Kind = (value, field) => {
  is.mapOf(isCredential)(value, field);
  // To the coordinator an empty value means the present one, so an old key would stay in use.
  for (const [name, each] of Object.entries(value as Credentials))
    if (!each.value) throw invalid(`The credential ${quoted(name)} has no value. Is its variable set?`);
};

function conversationOf(field: string, given: ConversationRef): ConversationRef {
  check(field, given, is.fields({ agentId: is.text, conversationId: is.text }));
  // Without it, one person's key would go to all the agent's conversations.
  if (!given.conversationId) throw invalid(`${field}.conversationId is missing or empty.`);
  return given;
}

function ownerOf(owner: CredentialOwner): Partial<ConversationRef> {
  return typeof owner === 'string' ? { agentId: owner } : conversationOf('owner', owner);
}

export async function setCredentials({ api }: Link, owner: CredentialOwner, credentials: Credentials): Promise<void> {
  check('credentials', credentials, isCredentials);
  await api.network.setCredentials({ ...ownerOf(owner), credentials });
}

export async function removeCredentials({ api }: Link, owner: CredentialOwner, names: string[]): Promise<string[]> {
  return (await api.network.removeCredentials({ ...ownerOf(owner), names })).removedNames;
}

export async function listCredentials({ api }: Link, owner: CredentialOwner): Promise<ListedCredentials> {
  const { credentials } = await api.network.listCredentials(ownerOf(owner));
  return Object.fromEntries(Object.entries(credentials).map(([name, { hosts, header }]) => [name, { hosts, header }]));
}

export async function allowedHosts({ api }: Link, conversation: ConversationRef): Promise<string[]> {
  return (await api.network.listAllowedHosts(conversationOf('conversation', conversation))).hosts;
}

export async function revokeHosts({ api }: Link, conversation: ConversationRef, hosts: string[]): Promise<string[]> {
  return (await api.network.revokeHosts({ ...conversationOf('conversation', conversation), hosts })).revokedHosts;
}

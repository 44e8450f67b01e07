// The console: who is signed in, and which page the address names.
import { render, type VNode } from 'preact';
import { link, pathParts } from './address.js';
import { AgentPage } from './agents/agent.js';
import { Agents } from './agents/list.js';
import { Checkpoints } from './checkpoints/list.js';
import { ComputerPage } from './computers/computer.js';
import { Computers } from './computers/list.js';
import { Uploads } from './computers/uploads.js';
import { coordinator, stayConnected } from './connection.js';
import './console.css';
import { keepFocusInMain } from './focus.js';
import { useEvents } from './live.js';
import { Nodes } from './nodes.js';
import { Empty, Problem, When } from './parts.js';
import { session } from './session.js';

const SECTIONS = { computers: 'Computers', checkpoints: 'Checkpoints', agents: 'Agents', nodes: 'Nodes' };

function SignIn(): VNode {
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    session.set((new FormData(event.currentTarget as HTMLFormElement).get('token') as string).trim());
  };
  return (
    <form class="card sign-in" onSubmit={submit}>
      <h1 class="brand">Casulo</h1>
      <Problem error={session.notice ? new Error(session.notice) : undefined} />
      <label>
        API token
        <input name="token" type="password" required autofocus />
      </label>
      <p class="quiet">
        Use <code>api-token</code> from the coordinator's data folder, or one from <code>casulo token create</code>.
      </p>
      <button class="primary">Sign in</button>
    </form>
  );
}

function pageAt([section, id, tab = '', ...within]: string[]): VNode {
  if (section === 'computers') return id ? <ComputerPage key={id} id={id} tab={tab} within={within} /> : <Computers />;
  if (section === 'checkpoints') return <Checkpoints />;
  if (section === 'agents') return id ? <AgentPage key={id} id={id} /> : <Agents />;
  return section === 'nodes' ? <Nodes /> : <Empty>There is no such page.</Empty>;
}

/** The link that `casulo up` prints has the token after its #, which no server or log sees. */
function takeToken(): void {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return;
  history.replaceState(null, '', location.pathname);
  session.set(token);
}

function Console(): VNode {
  useEvents('hashchange', 'session', 'connection');
  const [parts, { awaySince }] = [pathParts(), coordinator];
  document.title = [...(session.token ? parts.filter(Boolean).toReversed() : []), 'Casulo'].join(' · ');
  if (!session.token) return <SignIn />;
  return (
    <>
      <header>
        <span class="brand">Casulo</span>
        <nav aria-label="Sections">
          {Object.entries(SECTIONS).map(([section, name]) => (
            <a href={link(section)} aria-current={section === parts[0] && 'page'}>
              {name}
            </a>
          ))}
        </nav>
        <button onClick={() => session.set(null)}>Sign out</button>
      </header>
      {awaySince && (
        <p class="notice bad banner" role="alert">
          The coordinator is not answering, or is standing by. This page shows how things were at{' '}
          <When time={awaySince} />, and keeps trying.
        </p>
      )}
      <main tabIndex={-1} class={awaySince ? 'stale' : ''}>
        {pageAt(parts)}
      </main>
      <Uploads />
    </>
  );
}

addEventListener('hashchange', takeToken);
takeToken();
stayConnected();
keepFocusInMain();
render(<Console />, document.body);

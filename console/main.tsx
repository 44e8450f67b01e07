// The console: signing in, and starting up.
import { render, type VNode } from 'preact';
import { namedTenant, pathParts } from './address.js';
import { Uploads } from './computers/uploads.js';
import { stayConnected } from './connection.js';
import './console.css';
import { submitted } from './controls.js';
import { keepFocusInMain } from './focus.js';
import { Frame } from './frame.js';
import { useEvents } from './live.js';
import { Problem } from './parts.js';
import { session } from './session.js';

function SignIn(): VNode {
  const submit = (event: SubmitEvent): void => session.set(submitted(event).token?.trim() ?? null);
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

/** The link that `casulo up` prints has the token after its #, which no server or log sees. */
function takeToken(): void {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return;
  history.replaceState(null, '', location.pathname);
  session.set(token);
}

function Console(): VNode {
  useEvents('hashchange', 'session', 'connection');
  document.title = [...(session.token ? pathParts().filter(Boolean).toReversed() : []), 'Casulo'].join(' · ');
  if (!session.token) return <SignIn />;
  return (
    <>
      <Frame key={`${namedTenant()} ${session.token}`} />
      <Uploads />
    </>
  );
}

addEventListener('hashchange', takeToken);
takeToken();
stayConnected();
keepFocusInMain();
render(<Console />, document.body);

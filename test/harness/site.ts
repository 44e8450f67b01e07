// A web site that runs inside a computer, with pages that are hard on a browser.
export const SITE = 'http://localhost:8000';
/** Where a page's first element is, once it is styled to fill the top of the page. */
export const FIRST = { x: 200, y: 250 };
const big = (html) =>
  `<style>body{margin:0} body>:first-child{display:block;width:100%;height:300px}</style><body>${html}`;
const PICKED = `for (const file of this.files) file.text().then((text) => note((file.webkitRelativePath || file.name) + '=' + text))`;
const PAGES = {
  '/': '',
  '/unsaved': big(`<button onclick="onbeforeunload = (event) => event.preventDefault(); note('armed')"></button>`),
  '/alert': `<script>onload = () => setTimeout(() => { note('armed'); for (;;) alert('Again') })</script>`,
  '/loop': `<script>onload = () => setTimeout(() => { note('armed'); for (;;); })</script>`,
  '/loop-on-leaving': `<script>onbeforeunload = onpagehide = () => { for (;;); }; note('armed')</script>`,
  '/loop-on-hiding': `<script>onpagehide = () => { for (;;); }</script>`,
  '/opener': big(
    `<button onclick="window.opened = open('/pop-up', '', 'left=300,top=200,width=500,height=400')"></button>`,
  ),
  '/pop-up': `<script>note('armed')</script>`,
  '/picker': big(`<input type="file" id="one" onchange="${PICKED}">`),
  '/folder': `<input type="file" webkitdirectory onchange="${PICKED}">`,
  '/hidden-picker': big(`<button onclick="Object.assign(document.createElement('input'),
    { type: 'file', multiple: true, onchange() { ${PICKED} } }).click()"></button>`),
  '/framed-picker': big('<iframe src="http://127.0.0.1:8000/picker" onload="note(\'armed\')"></iframe>'),
  '/link': big('<a href="/report">Report</a>'),
  '/login': big(`<button onclick="Notification.requestPermission().then(note)"></button>
    <form action="/" method="post"><input name="user" value="ana"><input type="password" id="password"><button>Send</button></form>`),
  '/editor': big(`<textarea></textarea><input><script>keys = []; clicks = [];
    onkeydown = ({ key }) => key === 'Shift' || keys.push(key); onmousedown = ({ detail }) => clicks.push(detail)</script>`),
  '/input': big(`<div></div><script>for (const type of ['mousedown', 'mouseup', 'keydown', 'keyup'])
    addEventListener(type, (event) => event.repeat || note([type, event.key ?? event.clientX, event.shiftKey].join(' ')))</script>`),
};
/** Notes each request, and what pages tell it. A page that is "shown" has loaded, is visible and fills the screen. */
export const SERVER = `
const pages = ${JSON.stringify(PAGES)};
const head = \`<!doctype html><meta charset="utf-8"><script>
  function note(text) { const call = new XMLHttpRequest(); call.open('POST', '/note', false); call.send(text); }
  const look = setInterval(() => {
    if (!location.search || document.hidden || innerWidth < 1200) return;
    clearInterval(look);
    note('shown ' + location.search.slice(1));
  }, 50);
</script>\`;
require('http').createServer(async (request, response) => {
  const [path, query] = request.url.split('?');
  const note = (text) => require('fs').appendFileSync('notes', text + '\\n');
  if (query) note('requested ' + query);
  if (path === '/note') return note(Buffer.concat(await request.toArray())), response.end();
  if (path === '/nothing') return response.writeHead(204).end();
  if (path === '/private') return response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
  if (path === '/report' || path === '/endless') {
    response.writeHead(200, { 'content-type': 'text/csv', 'content-disposition': "attachment; filename*=UTF-8''relat%C3%B3rio.csv" });
    return path === '/report' ? response.end('a,b\\n'.repeat(200_000)) : response.write('a,b\\n'.repeat(2000));
  }
  if (path === '/moved') return response.writeHead(302, { location: '/file.json' }).end();
  const type = { '/file.pdf': 'application/pdf', '/file.json': 'application/json', '/file.png': 'image/png' }[path];
  if (type) return response.writeHead(200, { 'content-type': type, 'content-disposition': 'inline; filename=my-' + path.slice(1) }).end('for ' + request.headers.cookie);
  if (!(path in pages)) return response.writeHead(404).end();
  setTimeout(() => response.writeHead(200, { 'content-type': 'text/html' }).end(head + pages[path]), query === 'slow' ? 7000 : 0);
}).listen(8000, () => console.log('Serving'));`;
export const REPORT = 'a,b\n'.repeat(200_000);

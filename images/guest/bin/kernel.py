"""Runs a Jupyter kernel, and in a thread beside it the client through which the guest speaks to it.

One process is both, so that it starts sooner, fits the smallest computer, and dies as any command does. Its standard
output and error stay the command's own pipes. Unlike Jupyter's streams, those make fast code wait for a slow reader,
and carry what subprocesses and C code print.

Arguments: the guest's socket, the slot, the most bytes in a result, and the most rows in a table.
The socket carries lines of JSON, which images/guest/kernels/kernel.ts describes.
"""
import asyncio
import base64
import contextlib
import functools
import io
import itertools
import json
import os
import re
import signal
import socket
import sys
import threading
import traceback
import warnings

SYSTEM_PYTHON = '/usr/bin/python3'
TABLE = 'application/vnd.casulo.table+json'
ERROR_CHARACTERS = 50_000
JSON_ITEMS = 10_000
COLOURS = re.compile(r'\x1b\[[0-9;]*m')

# The code must not find the guest's files when it imports.
sys.path = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
# Nothing here completes names, and this import would be a fifth of the start.
sys.modules['jedi'] = None
try:
    import zmq
    from ipykernel.ipkernel import IPythonKernel
    from ipykernel.kernelapp import IPKernelApp
    from IPython.core.formatters import BaseFormatter, JSONFormatter
    from jupyter_client.connect import ConnectionFileMixin
    from jupyter_client.session import Session
    from traitlets.config import Config
except ImportError as missing:
    if sys.executable != SYSTEM_PYTHON and os.path.exists(SYSTEM_PYTHON):
        os.execv(SYSTEM_PYTHON, [SYSTEM_PYTHON, '-u', *sys.argv])
    sys.exit(
        f'{missing}. The computer may be on an image from before the code interpreter. '
        'Run "pip install ipykernel pandas matplotlib" in it. After "casulo images build", new computers have them.'
    )
del sys.modules['jedi']

GUEST_SOCKET, SLOT = sys.argv[1:3]
RESULT_BYTES, TABLE_ROWS = map(int, sys.argv[3:])


class PromptStream(io.TextIOWrapper):
    """Python's own unbuffered streams lose the rest of a write that a signal cuts short."""

    def write(self, text):
        count = super().write(text)
        self.flush()
        return count


class TableFormatter(BaseFormatter):
    def __call__(self, value):
        pandas = sys.modules.get('pandas')
        if not pandas or not isinstance(value, (pandas.DataFrame, pandas.Series)):
            return None
        with contextlib.suppress(Exception):
            frame = pandas.DataFrame(value.iloc[:TABLE_ROWS])
            numbered = frame.index.names == [None] and pandas.api.types.is_integer_dtype(frame.index)
            labels = [] if numbered else [name or 'index' for name in frame.index.names]
            columns = [str(name) for name in [*labels, *frame.columns]]
            if labels:
                frame = pandas.concat([frame.index.to_frame(index=False), frame.reset_index(drop=True)], axis=1)
            while True:
                rows = frame.to_json(orient='values', date_format='iso', double_precision=15, default_handler=str)
                if len(rows) <= RESULT_BYTES // 2:
                    return {'columns': columns, 'indexColumns': len(labels), 'rowsJson': rows, 'rowCount': len(value)}
                frame = frame.iloc[: len(frame) // 2]


class PlainDataFormatter(JSONFormatter):
    """Gives a list or a dictionary a JSON form too."""

    def __call__(self, value):
        if isinstance(value, (list, dict)) and len(value) <= JSON_ITEMS:
            with contextlib.suppress(Exception):
                return json.loads(json.dumps(value, allow_nan=False, default=lambda array: array.tolist()))
        return super().__call__(value)


def bytes_of(media_type, form):
    if media_type.endswith('json') or not isinstance(form, str):
        return json.dumps(form).encode()
    if media_type == 'application/pdf' or re.match('image/(?!svg)', media_type):
        with contextlib.suppress(ValueError):
            return base64.b64decode(form)
    return form.encode(errors='backslashreplace')


def outputs_of(forms, is_value):
    """A result within the limit, after a notice for each form that had to go."""
    table = forms.pop(TABLE, None)
    data = {media_type: bytes_of(media_type, form) for media_type, form in forms.items()}
    table_bytes = len(json.dumps(table['columns'])) + len(table['rowsJson']) if table else 0
    if table_bytes > RESULT_BYTES * 3 // 4:
        table, table_bytes = None, 0
    while table_bytes + sum(map(len, [*data, *data.values()])) > RESULT_BYTES:
        largest = max(data, key=lambda media_type: len(data[media_type]))
        yield {
            'stderr': f"casulo: a result's {largest[:100]} form of {len(data.pop(largest))} bytes was left out, since a "
            f'result may have {RESULT_BYTES} in all. Write it to a file instead.\n'
        }
    encoded = {media_type: base64.b64encode(form).decode() for media_type, form in data.items()}
    yield {'result': {'data': encoded, 'value': is_value, 'table': table}}


def error_of(content):
    def shortened(text):
        text, half = COLOURS.sub('', str(text)), ERROR_CHARACTERS // 2
        return text if len(text) <= ERROR_CHARACTERS else f'{text[:half]}\n[…]\n{text[-half:]}'

    lines = '\n'.join(content.get('traceback') or [])
    return {'name': shortened(content['ename']), 'message': shortened(content['evalue']), 'traceback': shortened(lines)}


def set_variables(variables):
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@functools.lru_cache(maxsize=None)
def show_pictures_as_results():
    """Pillow's `show()` would open the computer's browser."""
    with contextlib.suppress(ImportError, AttributeError):
        from PIL import ImageShow

        ImageShow.register(ImageShow.IPythonViewer, 0)


class Kernel(IPythonKernel):
    client = None

    async def do_execute(self, *arguments, **options):
        own = self.client.cell['env']
        before = {name: os.environ.get(name) for name in own}
        try:
            set_variables(own)
            if 'PIL' in sys.modules or 'PIL' in self.client.cell['code']:
                show_pictures_as_results()
            # From this thread, since the code may never let another run. An earlier SIGINT would be ignored.
            self.client.tell({'interruptible': True})
            return await super().do_execute(*arguments, **options)
        except (KeyboardInterrupt, asyncio.CancelledError):
            return {'status': 'error', 'ename': 'KeyboardInterrupt', 'evalue': '', 'traceback': []}
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            set_variables(before)


class App(IPKernelApp):
    """Its only client is in this process, so it needs no file that says where it listens."""

    outstream_class = None

    def init_connection_file(self):
        pass

    write_connection_file = log_connection_info = init_connection_file


class Client:
    def __init__(self, app):
        self.app = app
        self.pid = os.getpid()
        self.session = Session(key=app.session.key)
        ports = {'shell_port': app.shell_port, 'iopub_port': app.iopub_port}
        channels = ConnectionFileMixin(transport=app.transport, ip=app.ip, session=self.session, **ports)
        channels.context = zmq.Context()
        self.shell, self.iopub = channels.connect_shell(), channels.connect_iopub()
        self.guest = socket.socket(socket.AF_UNIX)
        self.writing = threading.Lock()
        self.mark_numbers = itertools.count(1)
        self.marks = {}
        self.cell = self.variables = self.message_id = self.error = None

    def tell(self, news):
        with self.writing:
            self.guest.sendall(json.dumps(news).encode() + b'\n')

    def send_mark(self, number):
        self.app.session.send(self.app.iopub_socket, 'casulo_mark', {'number': number})

    def paced(self, publish):
        """Jupyter queues what is displayed without limit. This waits until the guest has it, before any later output."""

        def publish_and_wait(*arguments, **options):
            publish(*arguments, **options)
            if os.getpid() == self.pid:
                number = next(self.mark_numbers)
                heard = self.marks[number] = threading.Event()
                self.send_mark(number)
                heard.wait()

        return publish_and_wait

    def run(self):
        try:
            self.serve()
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        os._exit(1)

    def serve(self):
        # A subscriber misses what is published before it has joined.
        while not self.iopub.poll(5):
            self.send_mark(0)
        self.guest.connect(GUEST_SOCKET)
        self.tell({'slot': SLOT})
        poller = zmq.Poller()
        for source in self.iopub, self.guest.fileno():
            poller.register(source, zmq.POLLIN)
        unread = b''
        while True:
            for source, _ in poller.poll():
                if source is self.iopub:
                    self.hear_kernel(self.session.recv(self.iopub, mode=0)[1])
                elif data := self.guest.recv(256 * 1024):
                    *lines, unread = (unread + data).split(b'\n')
                    for line in lines:
                        self.hear_guest(json.loads(line))
                else:
                    return

    def hear_guest(self, order):
        if 'mark' in order:
            return self.marks.pop(order['mark'], threading.Event()).set()
        # Only what has changed since the last cell, so that the code's own changes last.
        now = order['variables']
        before = now if self.variables is None else self.variables
        set_variables({name: now.get(name) for name in {*before, *now} if before.get(name) != now.get(name)})
        self.cell, self.variables, self.error = order, now, None
        request = {'code': order['code'], 'silent': False, 'allow_stdin': False, 'stop_on_error': False}
        self.message_id = self.session.send(self.shell, 'execute_request', request)['msg_id']

    def hear_kernel(self, message):
        kind, content = message['msg_type'], message['content']
        if kind == 'casulo_mark':
            self.tell({'mark': content['number']})
        elif kind in ('execute_result', 'display_data', 'update_display_data') and content['data']:
            for output in outputs_of(content['data'], kind == 'execute_result'):
                self.tell({'output': output})
        elif kind == 'error':
            self.error = content
        elif content.get('execution_state') == 'idle' and message['parent_header'].get('msg_id') == self.message_id:
            self.finish()

    def finish(self):
        reply = {}
        # An interrupt just before or after the code leaves the request with no reply.
        while not reply and self.shell.poll(1000):
            message = self.session.recv(self.shell, mode=0)[1]
            reply = message['content'] if message['parent_header']['msg_id'] == self.message_id else {}
        error = reply if 'ename' in reply else self.error
        self.tell({'end': {'count': self.app.shell.execution_count - 1, 'error': error and error_of(error)}})


def main():
    sys.argv = ['']
    sys.stdout, sys.stderr = (
        PromptStream(open(descriptor, 'wb', closefd=False), 'utf-8', 'backslashreplace') for descriptor in (1, 2)
    )
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = 'nocolor'
    config.InteractiveShell.display_page = True
    config.Kernel._execute_sleep = 0
    ports = {f'{name}_port': port for port, name in enumerate(['shell', 'iopub', 'stdin', 'control', 'hb'], 1)}
    # Abstract sockets and a folder in memory, so that starting it changes no file and works on a full disk.
    os.makedirs(os.environ.setdefault('IPYTHONDIR', '/dev/shm/ipython'), exist_ok=True)
    places = {'transport': 'ipc', 'ip': f'@casulo-kernel-{SLOT}', **ports}
    app = App.instance(config=config, kernel_class=Kernel, log_level='ERROR', **places)
    app.initialize([])
    # Jupyter's own would let the code go on, and end the kernel under a later call.
    app.shell.ask_exit = sys.exit
    app.shell.push({'exit': sys.exit, 'quit': sys.exit}, interactive=False)
    warnings.filterwarnings('ignore', 'To exit: use')
    formatter = app.shell.display_formatter
    formatter.formatters[TABLE] = TableFormatter(parent=formatter)
    formatter.formatters['application/json'] = PlainDataFormatter(parent=formatter)
    client = Kernel.client = Client(app)
    app.shell.display_pub.publish = client.paced(app.shell.display_pub.publish)
    threading.Thread(target=client.run, name='casulo', daemon=True).start()
    # Once it has any handler, every signal wakes the loop. Code that awaits would otherwise sleep through an interrupt.
    asyncio.get_event_loop().add_signal_handler(signal.SIGRTMAX, lambda: None)
    app.start()
    # The code's threads would otherwise keep a kernel alive that answers nothing.
    os._exit(0)


if __name__ == '__main__':
    main()

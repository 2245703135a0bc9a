"""Runs Vulkan, in this process and in those that it starts, under the Khronos validation layer."""

import atexit
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path

LAYER = "VK_LAYER_KHRONOS_validation"
_END = "end of test\n"
# Stock IREE labels most shaders with too low a version, and a module with no graft must stay as it makes it.
_STOCK = "No(Unsigned|Signed)Wrap|SPV_KHR_no_integer_wrap|OpEntryPoint interfaces must be OpVariables"


def is_installed():
    folders = ("/usr/share", "/usr/local/share", "/etc", *os.environ.get("XDG_DATA_DIRS", "").split(":"))
    return any(Path(folder, "vulkan/explicit_layer.d/VkLayer_khronos_validation.json").exists() for folder in folders)


class Log:
    """The layer's errors. They come through a pipe, since each process would truncate a file."""

    def __init__(self):
        folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, folder)
        os.mkfifo(folder / "log")
        settings = {"log_filename": folder / "log", "report_flags": "error", "duplicate_message_limit": 0}
        settings["debug_action"] = "VK_DBG_LAYER_ACTION_LOG_MSG"
        text = "".join(f"khronos_validation.{name} = {value}\n" for name, value in settings.items())
        (folder / "vk_layer_settings.txt").write_text(text)
        os.environ |= {"VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(folder / "vk_layer_settings.txt")}
        self._pipe, self._lines, self._drained = os.open(folder / "log", os.O_RDWR), [], threading.Semaphore(0)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in os.fdopen(self._pipe, errors="replace"):
            if line.endswith(_END):
                self._drained.release()
            else:
                self._lines.append(line)

    def take(self, excused=_STOCK):
        """The errors since the last call."""
        os.write(self._pipe, _END.encode())
        self._drained.acquire()
        text, self._lines = "".join(self._lines), []
        messages = re.split(r"^(?=\S+\(ERROR )", text, flags=re.MULTILINE)
        return [
            message
            for message in messages
            if "Validation Error" in message and not (excused and re.search(excused, message))
            if "unknown VkStructureType" not in message  # the layer is older than the driver
        ]

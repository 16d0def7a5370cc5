/* The relay as one statically linked program: Python, with the relay's modules frozen into it.
 *
 * It loads nothing from the trainer's image, so it needs no libc there, and LD_PRELOAD cannot reach it.
 * build.py writes modules.h and compiles this file.
 */

#include <Python.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "modules.h"

/* Debian ships `resource` and `termios` only as shared libraries. These are the parts that the relay uses. */

static PyObject *set_limit(PyObject *module, PyObject *arguments) {
    int kind;
    unsigned long soft, hard;
    if (!PyArg_ParseTuple(arguments, "i(kk)", &kind, &soft, &hard))
        return NULL;
    if (setrlimit(kind, &(struct rlimit){soft, hard}))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *make_resource(void) {
    static PyMethodDef functions[] = {{"setrlimit", set_limit, METH_VARARGS}, {NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "resource", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    return !module || PyModule_AddIntMacro(module, RLIMIT_CORE) ? NULL : module;
}

static PyObject *make_termios(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "termios", NULL, -1};
    PyObject *module = PyModule_Create(&definition);
    int failed = !module || PyModule_AddIntMacro(module, TCGETS) || PyModule_AddIntMacro(module, TCSETS)
        || PyModule_AddIntMacro(module, TIOCGWINSZ) || PyModule_AddIntMacro(module, TIOCSWINSZ);
    return failed ? NULL : module;
}

static void require(PyStatus status) {
    if (PyStatus_Exception(status))
        Py_ExitStatusException(status);
}

int main(int count, char **arguments) {
    /* An isolated Python reads no PYTHON* variable, and none of the image's locale files. */
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    require(Py_PreInitialize(&early));

    PyImport_FrozenModules = MODULES;
    PyImport_AppendInittab("resource", make_resource);
    PyImport_AppendInittab("termios", make_termios);

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.install_signal_handlers = 1;
    config.site_import = 0;
    config.module_search_paths_set = 1; /* The list is empty, so only frozen modules can be imported. */
    require(PyConfig_SetString(&config, &config.home, L"/"));
    require(PyConfig_SetString(&config, &config.run_command, START));
    require(PyConfig_SetBytesArgv(&config, count, arguments));
    require(Py_InitializeFromConfig(&config));
    return Py_RunMain();
}

/* The extension module `wiresum.softswitch._switch`. _switch.pyi declares its two types. */
#include "binding.h"

static PyModuleDef switch_module = {PyModuleDef_HEAD_INIT, .m_name = "wiresum.softswitch._switch",
                                    .m_size = -1};

PyMODINIT_FUNC PyInit__switch(void) {
    PyObject *module = PyModule_Create(&switch_module);
    if (module &&
        (PyModule_AddType(module, &CoreType) < 0 || PyModule_AddType(module, &ForwarderType) < 0))
        Py_CLEAR(module);
    return module;
}

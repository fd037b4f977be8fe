/* The main of every test program that has none of its own. */
#include "support.h"

int main(int argc, char **argv)
{
    return test_main(argc, argv);
}

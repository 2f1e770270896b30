#include "codegen/cc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/files.h"
#include "cpu/rt-features.h"

/* The words of the command, the first as an absolute path. */
static tj_status find_compiler(tj_arena *arena, tj_strings *words)
{
    const char *setting = getenv("CC");
    char *text = tj_format(arena, "%s", setting ? setting : ""), *rest = NULL;
    *words = (tj_strings){0};
    for (char *word = strtok_r(text, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest))
        TJ_PUSH(arena, *words, word);
    if (!words->count)
        TJ_PUSH(arena, *words, "cc");
    const char *name = words->at[0];
    if (!(words->at[0] = tj_find_program(arena, name)))
        return tj_fail(arena,
                       "the C compiler \"%s\" was not found: install GCC or Clang (apt install "
                       "gcc), or name one in the variable CC",
                       name);
    return TJ_OK;
}

tj_status tj_cc_identity(tj_arena *arena, const char **identity)
{
    tj_strings words;
    tj_text text = {.arena = arena};
    TJ_TRY(find_compiler(arena, &words));
    for (int i = 0; i < words.count; i++) {
        const char *program = tj_find_program(arena, words.at[i]);
        struct stat about;
        tj_print(&text, "%s ", words.at[i]);
        if (program && stat(program, &about) == 0)
            tj_print(&text, "%lld %lld.%ld ", (long long)about.st_size,
                     (long long)about.st_mtim.tv_sec, about.st_mtim.tv_nsec);
    }
    /* A flag, a wrapper or its own default may make it build for the CPU that it runs on. */
    struct utsname system;
    tj_print(&text, "on %s %llx", uname(&system) == 0 ? system.machine : "",
             (unsigned long long)rt_cpu_features());
    *identity = tj_string(&text);
    return TJ_OK;
}

tj_status tj_write_pieces(tj_arena *arena, const tj_file *file, const char *folder)
{
    tj_bytes *parts = TJ_NEW(arena, tj_bytes, file->pieces.count);
    for (int i = 0; i < file->pieces.count; i++)
        parts[i] = (tj_bytes){file->pieces.at[i].bytes, file->pieces.at[i].size};
    return tj_write_file(arena, tj_path(arena, folder, file->name), 0666, parts,
                         file->pieces.count);
}

static size_t size_of(const tj_file *file)
{
    size_t size = 0;
    for (int i = 0; i < file->pieces.count; i++)
        size += file->pieces.at[i].size;
    return size;
}

static int largest_first(const void *a, const void *b)
{
    const tj_file *x = a, *y = b;
    size_t x_size = size_of(x), y_size = size_of(y);
    return x_size != y_size ? (x_size < y_size ? 1 : -1) : strcmp(x->name, y->name);
}

static void add_words(tj_arena *arena, tj_strings *command, const char *const *words)
{
    for (; words && *words; words++)
        TJ_PUSH(arena, *command, *words);
}

/* The compiler, then two lists that end in null. */
static tj_strings command_of(tj_arena *arena, const tj_strings *compiler, const char *const *first,
                             const char *const *second)
{
    tj_strings command = {0};
    for (int i = 0; i < compiler->count; i++)
        TJ_PUSH(arena, command, compiler->at[i]);
    add_words(arena, &command, first);
    add_words(arena, &command, second);
    TJ_PUSH(arena, command, NULL);
    return command;
}

static tj_status compile_and_link(tj_arena *arena, const tj_strings *compiler,
                                  const tj_product_files *product, const char *folder,
                                  const tj_progress *progress)
{
    /* The long jobs start first, so that the last ones end together. */
    size_t file_count = (size_t)product->files.count;
    tj_file *files = tj_copy(arena, product->files.at, file_count * sizeof *files);
    qsort(files, file_count, sizeof *files, largest_first);
    TJ_VEC(tj_strings) commands = {0};
    tj_strings objects = {0};
    for (const tj_file *file = files; file < files + file_count; file++) {
        if (!file->flags)
            continue;
        const char *object = tj_format(arena, "%s.o", file->name);
        const char *const job[] = {"-fPIC", "-c", file->name, "-o", object, NULL};
        TJ_PUSH(arena, commands, command_of(arena, compiler, file->flags, job));
        TJ_PUSH(arena, objects, object);
    }
    TJ_TRY(tj_run_commands(arena, folder, commands.at, commands.count, progress, "compiling"));
    add_words(arena, &objects, (const char *const[]){"-shared", "-o", product->library, NULL});
    TJ_PUSH(arena, objects, NULL);
    tj_strings link = command_of(arena, compiler, objects.at, product->link_flags);
    TJ_TRY(tj_run_commands(arena, folder, &link, 1, progress, "linking"));
    for (int i = 0; i < commands.count; i++)
        unlink(tj_path(arena, folder, objects.at[i]));
    if (access(tj_path(arena, folder, product->library), F_OK) != 0)
        return tj_fail(arena, "%s made no library", compiler->at[0]);
    return TJ_OK;
}

/* Which types the C library has, such as pthread_t, differs by system, so the compiler is the
 * judge. It quotes the header's `struct NAME_opaque` only to complain of the typedef. */
static tj_status explain_clash(tj_arena *arena, const char *library, tj_status failure)
{
    const char *name = tj_copy(arena, library + strlen("lib"), strlen(library) - strlen("lib.so"));
    if (!failure || !strstr(failure->message, tj_format(arena, "%s_opaque", name)))
        return TJ_OK;
    return tj_fail(arena, "the name \"%s\" is taken: the C library has a type %s_t; choose another",
                   name, name);
}

tj_status tj_cc_build(tj_arena *arena, const tj_product_files *product, const char *folder,
                      const tj_progress *progress)
{
    tj_strings compiler;
    TJ_TRY(find_compiler(arena, &compiler));
    for (int i = 0; i < product->files.count; i++)
        TJ_TRY(tj_write_pieces(arena, &product->files.at[i], folder));
    tj_status status = compile_and_link(arena, &compiler, product, folder, progress);
    TJ_TRY(explain_clash(arena, product->library, status));
    return product->compiler_advice
               ? tj_wrap(status, "the C compiler failed (%s)", product->compiler_advice)
               : tj_wrap(status, "the C compiler failed");
}

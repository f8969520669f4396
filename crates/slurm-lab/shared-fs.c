// shared-fs: one host's client of a network file system, imitated over FUSE.
//
//     shared-fs FOLDER CACHE_SECONDS links|no-links
//
// It mounts over FOLDER and stores everything in the folder underneath, which plays the server.
// Run one copy for each host, each in a mount namespace of its own. A client has these faults:
//
//   - Locks are local. No lock operation is implemented, so the kernel keeps them for each mount.
//   - A name that was missing stays missing for CACHE_SECONDS, or until this client opens or
//     changes its directory.
//   - Attributes are cached for CACHE_SECONDS, or until this client opens or changes the file.
//     A read stops at the cached size.
//   - An open file that another client removed or replaced gives ESTALE.
//   - rename takes no flags, and O_TMPFILE is not supported.
//   - With `no-links`, making a hard link fails with EPERM.
//
// The kernel is told to cache no name or attribute, so these rules alone decide what is stale.
// Requests are served one at a time, and only for the user who mounted it.
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31

#include <dirent.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// A name that a lookup did not find.
struct missing_name {
    struct missing_name *next;
    double expires;
    char name[];
};

// A file or directory that the kernel knows. Its address is its FUSE inode number.
struct node {
    int fd;            // Opened with O_PATH. It also keeps the server from reusing the inode.
    uint64_t lookups;  // References that the kernel holds.
    struct stat attributes;
    double attributes_expire;
    bool removed_here;  // A client keeps its own removed files usable while they are open.
    struct missing_name *missing;
};

// A path that opens the same file as a descriptor, for the calls that refuse O_PATH.
struct fd_path {
    char text[32];
};

static double cache_seconds;
static bool hard_links;
static struct node root;
static void *nodes;  // A search tree, by the server's inode number.

// The client's cache.

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct node *node_of(fuse_ino_t inode) {
    return inode == FUSE_ROOT_ID ? &root : (struct node *)(uintptr_t)inode;
}

static struct fd_path path_of(const struct node *node) {
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", node->fd);
    return path;
}

static int compare_nodes(const void *left, const void *right) {
    ino_t a = ((const struct node *)left)->attributes.st_ino;
    ino_t b = ((const struct node *)right)->attributes.st_ino;
    return (a > b) - (a < b);
}

// Returns the node that has this name on the server now, if the kernel knows it.
static struct node *find_node(const struct node *directory, const char *name) {
    struct node key;
    if (fstatat(directory->fd, name, &key.attributes, AT_SYMLINK_NOFOLLOW) != 0) return NULL;
    struct node **found = tfind(&key, &nodes, compare_nodes);
    return found ? *found : NULL;
}

static bool is_stale(const struct node *node) {
    struct stat current;
    return !node->removed_here && fstat(node->fd, &current) == 0 && current.st_nlink == 0;
}

// Fetches the attributes again if they have expired. Returns 0 or an errno.
static int revalidate(struct node *node) {
    if (now() < node->attributes_expire) return 0;
    if (is_stale(node)) return ESTALE;
    if (fstat(node->fd, &node->attributes) != 0) return errno;
    node->attributes_expire = now() + cache_seconds;
    return 0;
}

// Drops all that is cached about a file or directory.
static void invalidate(struct node *node) {
    node->attributes_expire = 0;
    while (node->missing) {
        struct missing_name *first = node->missing;
        node->missing = first->next;
        free(first);
    }
}

static bool is_cached_as_missing(const struct node *directory, const char *name) {
    // The newest entry is first, so the search can stop at one that has expired.
    double time = now();
    for (struct missing_name *it = directory->missing; it && time < it->expires; it = it->next) {
        if (strcmp(it->name, name) == 0) return true;
    }
    return false;
}

static void cache_as_missing(struct node *directory, const char *name) {
    struct missing_name *entry = malloc(sizeof *entry + strlen(name) + 1);
    if (!entry) abort();
    entry->next = directory->missing;
    entry->expires = now() + cache_seconds;
    strcpy(entry->name, name);
    directory->missing = entry;
}

// Describes the file that `fd` has open, and counts a reference to it. Returns 0 or an errno.
static int make_entry(int fd, struct fuse_entry_param *entry) {
    struct node key = {.fd = fd, .attributes_expire = now() + cache_seconds};
    if (fstat(fd, &key.attributes) != 0) return errno;
    struct node **found = tfind(&key, &nodes, compare_nodes);
    struct node *node = found ? *found : malloc(sizeof *node);
    if (!node) abort();
    if (found) {
        int error = revalidate(node);
        if (error) return error;
    } else {
        *node = key;
        node->fd = dup(fd);
        if (node->fd < 0 || !tsearch(node, &nodes, compare_nodes)) abort();
    }
    node->lookups++;
    *entry = (struct fuse_entry_param){.ino = (uintptr_t)node, .attr = node->attributes};
    return 0;
}

// Names.

// Returns the errno of a call that gives -1 on failure, or else 0.
static int error_of(long result) { return result < 0 ? errno : 0; }

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name) {
    struct node *directory = node_of(parent);
    struct fuse_entry_param entry;
    int error = ENOENT;
    if (!is_cached_as_missing(directory, name)) {
        int fd = openat(directory->fd, name, O_PATH | O_NOFOLLOW);
        error = fd < 0 ? errno : make_entry(fd, &entry);
        if (fd >= 0) close(fd);
        if (error == ENOENT) cache_as_missing(directory, name);
    }
    if (error) fuse_reply_err(request, error);
    else fuse_reply_entry(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t count) {
    struct node *node = node_of(inode);
    if (node != &root && (node->lookups -= count) == 0) {
        tdelete(node, &nodes, compare_nodes);
        invalidate(node);
        close(node->fd);
        free(node);
    }
    fuse_reply_none(request);
}

// Answers a request to make `name`. Even a refusal, such as EEXIST, corrects the cache.
static void reply_made(fuse_req_t request, fuse_ino_t parent, const char *name, int error) {
    invalidate(node_of(parent));
    if (error) fuse_reply_err(request, error);
    else on_lookup(request, parent, name);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode) {
    reply_made(request, parent, name, error_of(mkdirat(node_of(parent)->fd, name, mode)));
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device) {
    reply_made(request, parent, name, error_of(mknodat(node_of(parent)->fd, name, mode, device)));
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent,
                       const char *name) {
    reply_made(request, parent, name, error_of(symlinkat(target, node_of(parent)->fd, name)));
}

static void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char *name) {
    if (!hard_links) {
        fuse_reply_err(request, EPERM);
        return;
    }
    struct fd_path source = path_of(node_of(inode));
    invalidate(node_of(inode));
    int result = linkat(AT_FDCWD, source.text, node_of(parent)->fd, name, AT_SYMLINK_FOLLOW);
    reply_made(request, parent, name, error_of(result));
}

static void on_readlink(fuse_req_t request, fuse_ino_t inode) {
    char target[PATH_MAX + 1] = {0};
    int error = error_of(readlinkat(node_of(inode)->fd, "", target, PATH_MAX));
    if (error) fuse_reply_err(request, error);
    else fuse_reply_readlink(request, target);
}

// Records that this client took a name from `node`, which may be null.
static void note_removal(struct node *node) {
    if (!node) return;
    invalidate(node);
    node->removed_here |= is_stale(node);
}

static void remove_name(fuse_req_t request, fuse_ino_t parent, const char *name, int flags) {
    struct node *directory = node_of(parent);
    struct node *removed = find_node(directory, name);
    int error = error_of(unlinkat(directory->fd, name, flags));
    if (!error) note_removal(removed);
    invalidate(directory);
    fuse_reply_err(request, error);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name) {
    remove_name(request, parent, name, 0);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name) {
    remove_name(request, parent, name, AT_REMOVEDIR);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags) {
    struct node *from = node_of(parent), *to = node_of(new_parent);
    struct node *replaced = find_node(to, new_name);
    int error = flags ? EINVAL : error_of(renameat(from->fd, name, to->fd, new_name));
    if (!error) note_removal(replaced);
    invalidate(from);
    invalidate(to);
    fuse_reply_err(request, error);
}

// Attributes.

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    (void)file;
    struct node *node = node_of(inode);
    int error = revalidate(node);
    if (error) fuse_reply_err(request, error);
    else fuse_reply_attr(request, &node->attributes, 0);
}

static struct timespec time_to_set(struct timespec given, bool set, bool set_to_now) {
    if (set_to_now) return (struct timespec){.tv_nsec = UTIME_NOW};
    return set ? given : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static int set_attributes(const struct node *node, const struct stat *wanted, int fields) {
    struct fd_path path = path_of(node);
    uid_t user = fields & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
    gid_t group = fields & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
    struct timespec times[] = {
        time_to_set(wanted->st_atim, fields & FUSE_SET_ATTR_ATIME, fields & FUSE_SET_ATTR_ATIME_NOW),
        time_to_set(wanted->st_mtim, fields & FUSE_SET_ATTR_MTIME, fields & FUSE_SET_ATTR_MTIME_NOW),
    };
    if (fields & FUSE_SET_ATTR_MODE && chmod(path.text, wanted->st_mode) != 0) return errno;
    if (fields & FUSE_SET_ATTR_SIZE && truncate(path.text, wanted->st_size) != 0) return errno;
    if (fields & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID) && chown(path.text, user, group) != 0) {
        return errno;
    }
    return error_of(utimensat(AT_FDCWD, path.text, times, 0));
}

static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int fields,
                       struct fuse_file_info *file) {
    int error = set_attributes(node_of(inode), wanted, fields);
    invalidate(node_of(inode));
    if (error) fuse_reply_err(request, error);
    else on_getattr(request, inode, file);
}

static void on_access(fuse_req_t request, fuse_ino_t inode, int mode) {
    struct fd_path path = path_of(node_of(inode));
    fuse_reply_err(request, error_of(access(path.text, mode)));
}

// Files.

// Finishes opening a file or directory, which always fetches its attributes again.
static int finish_open(struct node *node, int fd, struct fuse_file_info *file) {
    invalidate(node);
    int error = revalidate(node);
    file->fh = (uint64_t)fd;
    // Programs are mapped, so they need the page cache. Every other read must reach `on_read`.
    if (S_ISREG(node->attributes.st_mode)) {
        file->keep_cache = (node->attributes.st_mode & S_IXUSR) != 0;
        file->direct_io = !file->keep_cache;
    }
    return error;
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    struct fd_path path = path_of(node_of(inode));
    int fd = open(path.text, file->flags & ~O_NOFOLLOW);
    int error = fd < 0 ? errno : finish_open(node_of(inode), fd, file);
    if (error && fd >= 0) close(fd);
    if (error) fuse_reply_err(request, error);
    else fuse_reply_open(request, file);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file) {
    struct fuse_entry_param entry;
    invalidate(node_of(parent));
    int fd = openat(node_of(parent)->fd, name, file->flags | O_CREAT, mode);
    if (fd < 0) {
        fuse_reply_err(request, errno);
        return;
    }
    // The node must not hold the file open for writing, or nobody could execute it.
    struct fd_path path = path_of(&(struct node){.fd = fd});
    int path_fd = open(path.text, O_PATH);
    int error = path_fd < 0 ? errno : make_entry(path_fd, &entry);
    if (path_fd >= 0) close(path_fd);
    if (!error) error = finish_open(node_of(entry.ino), fd, file);
    if (error) {
        close(fd);
        fuse_reply_err(request, error);
        return;
    }
    entry.attr = node_of(entry.ino)->attributes;
    fuse_reply_create(request, &entry, file);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file) {
    struct node *node = node_of(inode);
    int error = is_stale(node) ? ESTALE : revalidate(node);
    if (error) {
        fuse_reply_err(request, error);
        return;
    }
    off_t cached_size = node->attributes.st_size;
    size_t left = offset < cached_size ? (size_t)(cached_size - offset) : 0;
    struct fuse_bufvec data = FUSE_BUFVEC_INIT(size < left ? size : left);
    data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
    data.buf[0].fd = (int)file->fh;
    data.buf[0].pos = offset;
    if (left == 0) fuse_reply_buf(request, NULL, 0);
    else fuse_reply_data(request, &data, FUSE_BUF_NO_SPLICE);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *file) {
    if (is_stale(node_of(inode))) {
        fuse_reply_err(request, ESTALE);
        return;
    }
    invalidate(node_of(inode));
    ssize_t written = pwrite((int)file->fh, data, size, offset);
    if (written < 0) fuse_reply_err(request, errno);
    else fuse_reply_write(request, (size_t)written);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                       struct fuse_file_info *file) {
    (void)inode;
    _Alignas(struct dirent64) char entries[4096];
    char reply[sizeof entries];
    size_t used = 0, capacity = size < sizeof reply ? size : sizeof reply;
    int fd = (int)file->fh;
    ssize_t length = lseek(fd, offset, SEEK_SET) < 0 ? -1 : getdents64(fd, entries, sizeof entries);
    if (length < 0) {
        fuse_reply_err(request, errno);
        return;
    }
    for (ssize_t at = 0; at < length;) {
        const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
        struct stat attributes = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        size_t needed = fuse_add_direntry(request, reply + used, capacity - used, entry->d_name,
                                          &attributes, entry->d_off);
        if (needed > capacity - used) break;
        used += needed;
        at += entry->d_reclen;
    }
    fuse_reply_buf(request, reply, used);
}

static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    (void)inode;
    fuse_reply_err(request, error_of(close((int)file->fh)));
}

// The kernel treats fsync and flush as successful when they are left out.
static const struct fuse_lowlevel_ops operations = {
    .lookup = on_lookup,
    .forget = on_forget,
    .mkdir = on_mkdir,
    .mknod = on_mknod,
    .symlink = on_symlink,
    .link = on_link,
    .readlink = on_readlink,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .rename = on_rename,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .access = on_access,
    .open = on_open,
    .opendir = on_open,
    .create = on_create,
    .read = on_read,
    .write = on_write,
    .readdir = on_readdir,
    .release = on_release,
    .releasedir = on_release,
};

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: shared-fs FOLDER CACHE_SECONDS links|no-links\n", stderr);
        return 2;
    }
    cache_seconds = strtod(argv[2], NULL);
    hard_links = strcmp(argv[3], "no-links") != 0;
    root.fd = open(argv[1], O_PATH | O_DIRECTORY);
    if (root.fd < 0) {
        perror(argv[1]);
        return 1;
    }
    umask(0);  // The kernel has applied the caller's mask already.

    // libfuse prints the reason when one of these steps fails.
    struct fuse_args args = FUSE_ARGS_INIT(1, argv);
    struct fuse_session *session = fuse_session_new(&args, &operations, sizeof operations, NULL);
    if (!session || fuse_set_signal_handlers(session) != 0) return 1;
    if (fuse_session_mount(session, argv[1]) != 0) return 1;
    int result = fuse_session_loop(session);
    fuse_session_unmount(session);
    return result < 0;
}

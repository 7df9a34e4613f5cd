# make mpi        builds the library behind oa.dist, which alone links Open MPI
# make test-mpi   runs its specs, on this machine only
# make bench-mpi  times one rank beside two, each on one thread

MPI_LIBRARY := $(BUILD)/liboa-lua-mpi.so
MPI_FLAGS = $(patsubst -I%,-isystem %,$(call pkg_config,--cflags ompi-c))
%/dist/mpi.c.tidy: TIDY_FLAGS = $(MPI_FLAGS)

.PHONY: mpi test-mpi bench-mpi
mpi:
	$(call install_and_build,mpi)
	$(MAKE) $(MPI_LIBRARY)

$(MPI_LIBRARY): src/dist/mpi.c src/dist/transport.h $(BUILD)/settings
	echo "  LINK  $@"
	$(CC) $(COMMON_FLAGS) $(SYSTEM_FLAGS) $(MPI_FLAGS) $(CPPFLAGS) $(CFLAGS) -shared $< \
	  $(call pkg_config,--libs ompi-c) $(LDFLAGS) -o $@

test-mpi: mpi
	$(MAKE) test SPECS=spec/lua/oa/dist

bench-mpi: mpi
	$(BINARY) bench/scaling.lua $(ARGS)

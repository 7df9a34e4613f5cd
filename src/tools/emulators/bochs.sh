#!/bin/sh
# Runs a shell script on an emulated Skylake-X, which has AVX-512: boots Linux in Bochs, with the binary as /oa-lua and
# spec/ on a RAM disk. Prints the script's output, and succeeds if the script does.
# Usage: bochs.sh FOLDER BINARY < SCRIPT
set -eu

mkdir -p "$1"
folder=$(cd "$1" && pwd)
root=$folder/root
disc=$folder/disc

rm -rf "$root" "$disc" "$folder/console"
mkdir -p "$root/bin" "$root/dev" "$root/proc" "$root/tmp" "$disc/isolinux"
cp "$2" "$root/oa-lua"
cp -r spec "$root"
cp "$(command -v busybox)" "$root/bin"
ldd "$2" "$root/bin/busybox" 2> /dev/null | grep -o '/[^ ]* (' | tr -d '(' | sort -u | xargs cp --parents -L -t "$root"
cat > "$root/script"
cat > "$root/init" << 'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
sh -e /script && echo "The script succeeded."
poweroff -f
END
chmod +x "$root/init"

cd "$folder"
if [ ! -e vmlinuz ]; then
  apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')"
  dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' > vmlinuz.part
  mv vmlinuz.part vmlinuz
  rm linux-image-*.deb
fi

(cd "$root" && find . | busybox cpio -o -H newc 2> /dev/null) > "$disc/initrd"
cp vmlinuz "$disc"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$disc/isolinux"
# Linux keeps to the plain XSAVE format, and skips what would only slow the start.
cat > "$disc/isolinux/isolinux.cfg" << END
default /vmlinuz initrd=/initrd console=ttyS0,115200 loglevel=1 noxsaves clearcpuid=xsavec nosmp nokaslr \
mitigations=off cryptomgr.notests lpj=1000000 init_on_alloc=0
END
genisoimage -quiet -o disc.iso -b isolinux/isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table "$disc"

cat > bochsrc << END
megs: 512
cpu: model=corei7_skylake_x, ips=500000000
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
log: bochs.log
panic: action=fatal
END
echo "Booting Bochs; its console is $folder/console"
# Debian's Bochs starts in its debugger, and takes switching off for a failure.
echo continue > debugger
TERM=vt100 bochs -q -f bochsrc -rc debugger < /dev/null > bochs.out 2>&1 || true
cat console
grep -q "^The script succeeded" console
